/* The native methods of Crasher.java. */
#include <jni.h>

JNIEXPORT void JNICALL Java_Crasher_storeNatively(JNIEnv *env, jclass class, jlong address) {
    if (address)
        *(volatile long *)address = 1;
}

JNIEXPORT void JNICALL Java_Crasher_callBack(JNIEnv *env, jclass class, jboolean crash) {
    jmethodID method = (*env)->GetStaticMethodID(env, class, "calledBack", "(Z)V");
    (*env)->CallStaticVoidMethod(env, class, method, crash);
    (*env)->ExceptionCheck(env);
}

JNIEXPORT void JNICALL Java_Crasher_loseStack(JNIEnv *env, jclass class) {
    /* The return address follows the saved frame pointer. */
    ((void *volatile *)__builtin_frame_address(0))[1] = 0;
    *(volatile long *)8 = 1;
}
