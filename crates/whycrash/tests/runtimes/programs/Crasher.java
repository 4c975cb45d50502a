import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import sun.misc.Unsafe;

/** Crashes the JVM in the way that its first argument names, beside as many idle threads as its second. */
public class Crasher {
    static final long UNMAPPED = 0x123450;
    static final Unsafe UNSAFE = unsafe();
    static volatile long sink;
    static byte[][] ballast;

    static Unsafe unsafe() {
        try {
            Field field = Unsafe.class.getDeclaredField("theUnsafe");
            field.setAccessible(true);
            return (Unsafe) field.get(null);
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
    }

    static void store(long address) {
        UNSAFE.putLong(address, 1);
    }

    static void inlined(long address) {
        sink++;
        store(address);
    }

    static void hot(long address) {
        inlined(address);
        sink++;
    }

    static void warmThenStore() {
        long valid = UNSAFE.allocateMemory(8);
        for (int round = 0; round < 30_000; round++) {
            hot(valid);
        }
        hot(UNMAPPED);
    }

    static class Shape {
        void draw(boolean crash) {
            if (crash) {
                // Loading a subclass voids the assumption under which this was inlined into its caller.
                Subclass.load();
                store(UNMAPPED);
            }
        }
    }

    static class Subclass extends Shape {
        static void load() {}

        @Override
        void draw(boolean crash) {}
    }

    static void paint(Shape shape, int rounds) {
        shape.draw(false);
        outOfLine(shape, rounds);
        sink++;
    }

    static void outOfLine(Shape shape, int rounds) {
        new Shape().draw(rounds == 0);
    }

    static void middle(Shape shape, int rounds) {
        paint(shape, rounds);
    }

    static void deoptimizeThenStore() {
        for (int round = 30_000; round >= 0; round--) {
            middle(new Shape(), round);
        }
    }

    static void copy(long from, long to) {
        UNSAFE.copyMemory(from, to, 4096 + (sink & 1));
    }

    static void warmThenCopy() {
        long valid = UNSAFE.allocateMemory(8192);
        for (int round = 30_000; round >= 0; round--) {
            copy(valid, round == 0 ? UNMAPPED : valid);
        }
    }

    /** Writes down the references to an array and a thread. Without compression they are addresses. */
    static void recordObjects() throws Exception {
        Object[] holder = {new long[100], Thread.currentThread()};
        long base = UNSAFE.arrayBaseOffset(Object[].class);
        boolean compressed = UNSAFE.arrayIndexScale(Object[].class) == 4;
        long first = compressed ? UNSAFE.getInt(holder, base) & 0xffffffffL : UNSAFE.getLong(holder, base);
        long second = compressed ? UNSAFE.getInt(holder, base + 4) & 0xffffffffL : UNSAFE.getLong(holder, base + 8);
        Files.write(Paths.get("addresses.txt"), (first + " " + second).getBytes());
    }

    static native void callBack(boolean crash);

    static native void storeNatively(long address);

    static native void loseStack();

    static void calledBack(boolean crash) {
        storeNatively(crash ? UNMAPPED : 0);
    }

    static void throughNativeCode(int rounds) {
        System.loadLibrary("crasher");
        for (int round = rounds; round >= 0; round--) {
            callBack(round == 0);
        }
    }

    static int descend(int depth, Runnable bottom) {
        if (depth == 0) {
            bottom.run();
            return 0;
        }
        return descend(depth - 1, bottom) + 1;
    }

    /** Writes down the stack of the last one. */
    static void startIdleThreads(int count) throws Exception {
        Thread last = null;
        CountDownLatch parked = new CountDownLatch(count);
        for (int index = 0; index < count; index++) {
            Runnable wait = () -> {
                parked.countDown();
                while (true) {
                    LockSupport.park();
                }
            };
            int depth = index % 3;
            last = new Thread(() -> descend(depth, wait), "a-worker-with-a-long-name-" + index);
            last.setDaemon(true);
            last.start();
        }
        parked.await();
        while (last.getState() != Thread.State.WAITING) {
            Thread.yield();
        }
        StringBuilder calls = new StringBuilder(last.getName());
        for (StackTraceElement call : last.getStackTrace()) {
            calls.append("\n" + call.getClassName() + "." + call.getMethodName() + " " + Math.max(call.getLineNumber(), 0));
        }
        Files.write(Paths.get("idle-stack.txt"), calls.toString().getBytes());
    }

    public static void main(String[] arguments) throws Exception {
        int idle = Integer.parseInt(arguments[1]);
        if (idle > 0) {
            startIdleThreads(idle);
        }
        ballast = new byte[Integer.getInteger("ballast", 0)][1 << 20];
        switch (arguments[0]) {
            case "interpreted":
                Arrays.asList(UNMAPPED).forEach(Crasher::hot);
                break;
            case "compiled":
                warmThenStore();
                break;
            case "deoptimized":
                deoptimizeThenStore();
                break;
            case "stub":
                warmThenCopy();
                break;
            case "objects":
                recordObjects();
                hot(UNMAPPED);
                break;
            case "virtual":
                Runnable task = () -> descend(2, () -> {
                    Thread.yield();
                    warmThenStore();
                });
                ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
                break;
            case "lost":
                System.loadLibrary("crasher");
                loseStack();
                break;
            case "native":
                throughNativeCode(0);
                break;
            case "compiled-native":
                throughNativeCode(30_000);
                break;
            case "thread":
                new Thread(() -> descend(2, Crasher::warmThenStore), "gr\u00f6\u00dfer-als-f\u00fcnfzehn-Zeichen-\u03bb").start();
                break;
            case "heap":
                while (true) {
                    ballast = new byte[][] {new byte[1 << 30]};
                }
            default:
                throw new IllegalArgumentException(arguments[0]);
        }
    }
}
