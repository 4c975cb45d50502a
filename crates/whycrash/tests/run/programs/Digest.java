import java.security.MessageDigest;
import java.util.Arrays;

/** Runs compiled code that faults on null and goes on. With an argument it then crashes the VM. */
public class Digest {
    static int length(int[] values) {
        try {
            return values.length;
        } catch (NullPointerException expected) {
            return -1;
        }
    }

    public static void main(String[] arguments) throws Exception {
        long sum = 0;
        for (int turn = 0; turn < 300_000; turn++) sum += length(turn % 100_000 == 99_999 ? null : new int[2]);
        System.out.println(sum + Arrays.toString(MessageDigest.getInstance("SHA-256").digest(new byte[1 << 20])));
        if (arguments.length > 0) {
            var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
            field.setAccessible(true);
            ((sun.misc.Unsafe) field.get(null)).putLong(0x123450, 1);
        }
        System.exit(3);
    }
}
