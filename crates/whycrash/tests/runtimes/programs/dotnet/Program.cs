// Crashes .NET in the way that its argument names.
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.Json;

namespace Demo;

static class Program
{
    const int DivideByZero = 4;

    [DllImport("libm.so.6")]
    static extern int feenableexcept(int exceptions);

    [DllImport("libc.so.6")]
    static extern nint strlen(nint text);

    // A loop with two entries sends the compiler's estimate of block counts into its iterative solver.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static int Irreducible(int count)
    {
        int sum = 0;
        if (count % 2 == 0) goto second;
    first:
        sum += count--;
    second:
        sum ^= count;
        if (count-- > 0) goto first;
        return sum;
    }

    static void TrapInCompiler()
    {
        feenableexcept(DivideByZero);
        Console.WriteLine(Irreducible(9));
        var squares = Enumerable.Range(0, 1000).Select(number => number * number).Where(square => square % 3 == 1);
        for (int round = 0; round < 200; round++)
        {
            JsonSerializer.Deserialize<int[]>(JsonSerializer.Serialize(squares.ToList()));
            Thread.Sleep(5);
        }
    }

    static class Nested<T>
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static void Measure(T address) => Console.WriteLine(strlen(Convert.ToInt32(address)));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void FaultInNativeCode() => new List<int> { 0x123450 }.ForEach(Nested<int>.Measure);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Throw() => throw new InvalidOperationException("the ledger does not balance");

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Recurse(int depth) => Recurse(depth + 1) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Length(string text) => text.Length;

    // The fault and its exception have been dealt with by the time the process ends.
    static void FailInHandler()
    {
        try { Length(null); }
        catch (NullReferenceException) { Environment.FailFast("giving up"); }
    }

    static void FaultWithObjects()
    {
        var objects = new object[] { new short[100], new string('x', 40) };
        var addresses = objects.Select(item => GCHandle.Alloc(item, GCHandleType.Pinned).AddrOfPinnedObject());
        File.WriteAllText("addresses.txt", string.Join(' ', addresses));
        FaultInNativeCode();
    }

    delegate int Native();

    static void CollectDamagedHeap()
    {
        var kept = new object[] { new short[1] };
        var elements = GCHandle.Alloc(kept[0], GCHandleType.Pinned).AddrOfPinnedObject();
        Marshal.WriteInt64(elements - 16, 0x123450);
        GC.Collect();
        GC.KeepAlive(kept);
    }

    static void RecurseNatively(string library) =>
        Marshal.GetDelegateForFunctionPointer<Native>(NativeLibrary.GetExport(NativeLibrary.Load(library), "descend"))();

    static void Main(string[] arguments)
    {
        switch (arguments[0])
        {
            case "fp-trap": TrapInCompiler(); break;
            case "native": FaultWithObjects(); break;
            case "null": Length(null); break;
            case "handled": FailInHandler(); break;
            case "managed": Marshal.WriteInt64(0x12345000, 1); break;
            case "exception": Throw(); break;
            case "recursion": Recurse(0); break;
            case "collection": CollectDamagedHeap(); break;
            case "native-recursion": RecurseNatively(Environment.GetEnvironmentVariable("LIBRARY")); break;
            default: throw new ArgumentException(arguments[0]);
        }
    }
}
