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
