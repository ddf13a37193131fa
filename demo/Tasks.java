import java.io.IOException;
import java.io.PrintWriter;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Vector;

/**
 * A program that times itself, to compare a profile with: {@code java Tasks LIBRARY FILE [MILLISECONDS]}.
 *
 * <p>Each task repeats for its own multiple of that much CPU time. FILE gets a line for each: its method's name, and
 * the nanoseconds that it really used.
 */
public class Tasks {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;
    static Object[] kept = new Object[4096];

    static void allocate() {
        for (int i = 0; i < 200_000; i++) {
            kept[i % kept.length] = new byte[64 + i % 512];
        }
    }

    static void collect() {
        allocate();
        System.gc();
    }

    static void addIntegers() {
        int sum = 1;
        for (int i = 0; i < 3_000_000; i++) {
            sum = sum * 31 + i / (1 + (sum & 7));
        }
        sink = sum;
    }

    static void addDoubles() {
        double sum = 1;
        for (int i = 0; i < 1_000_000; i++) {
            sum = Math.sqrt(sum + i) / 1.000001;
        }
        sink = (long) sum;
    }

    static long stir(long value, int times) {
        for (int i = 0; i < times; i++) {
            value = value * 6364136223846793005L + (value >>> 29);
        }
        return value;
    }

    static class Shape {
        long area() {
            return 0;
        }
    }

    static class Blot extends Shape {
        @Override
        long area() {
            return stir(sink, 2_000_000);
        }
    }

    static void override() {
        for (Shape shape : new Shape[] {new Shape(), new Blot()}) {
            sink = shape.area();
        }
    }

    class Inner {
        long work() {
            return stir(Tasks.this.hashCode(), 2_000_000);
        }
    }

    static void inner() {
        sink = new Tasks().new Inner().work();
    }

    static long descend(int depth) {
        return depth == 0 ? stir(sink, 2_000_000) : descend(depth - 1) + 1;
    }

    static void recurse() {
        sink = descend(40);
    }

    /** Deeper than a profile's stacks go, so no sample can reach this frame. */
    static void recurseDeeply() {
        sink = descend(3000);
    }

    static long ping(int depth) {
        return depth == 0 ? 0 : stir(sink, 50_000) + pong(depth - 1);
    }

    static long pong(int depth) {
        return depth == 0 ? 0 : stir(sink, 50_000) + ping(depth - 1);
    }

    static void bounce() {
        sink = ping(30);
    }

    static void arrays() {
        int[] numbers = new int[30_000];
        Arrays.setAll(numbers, i -> i * 0x9e3779b9);
        Arrays.sort(numbers);
        for (int i = 0; i < 100; i++) {
            System.arraycopy(numbers, 1, numbers, 0, numbers.length - 1);
        }
        sink = numbers[0];
    }

    static void vectors() {
        Vector<Integer> vector = new Vector<>();
        for (int i = 0; i < 20_000; i++) {
            vector.add(i);
        }
        while (!vector.isEmpty()) {
            vector.remove(vector.size() / 2);
        }
    }

    static void system() {
        for (int i = 0; i < 20_000; i++) {
            sink = System.nanoTime() + System.currentTimeMillis() + System.getProperty("java.version").length();
        }
    }

    static native long spinInC(long value);

    static native long callBack(long value);

    static native long callDeeperC(long value);

    static long goNative() {
        return spinInC(sink);
    }

    static void javaJavaC() {
        sink = goNative();
    }

    static long calledFromC(long value) {
        return stir(value, 2_000_000);
    }

    static void javaCJava() {
        sink = callBack(sink);
    }

    static void javaCC() {
        sink = callDeeperC(sink);
    }

    static long time(Runnable task, long nanoseconds) {
        long began = THREADS.getCurrentThreadCpuTime(), used;
        do {
            task.run();
            used = THREADS.getCurrentThreadCpuTime() - began;
        } while (used < nanoseconds);
        return used;
    }

    public static void main(String[] args) throws IOException {
        System.load(args[0]);
        long unit = 1_000_000L * (args.length > 2 ? Integer.parseInt(args[2]) : 300);
        Map<String, Long> used = new LinkedHashMap<>();
        used.put("allocate", time(Tasks::allocate, 3 * unit));
        used.put("addIntegers", time(Tasks::addIntegers, 4 * unit));
        used.put("addDoubles", time(Tasks::addDoubles, 2 * unit));
        used.put("override", time(Tasks::override, unit));
        used.put("inner", time(Tasks::inner, unit));
        used.put("recurse", time(Tasks::recurse, 2 * unit));
        used.put("recurseDeeply", time(Tasks::recurseDeeply, unit));
        used.put("bounce", time(Tasks::bounce, 2 * unit));
        used.put("arrays", time(Tasks::arrays, 2 * unit));
        used.put("vectors", time(Tasks::vectors, unit));
        used.put("system", time(Tasks::system, unit));
        used.put("javaJavaC", time(Tasks::javaJavaC, 2 * unit));
        used.put("javaCJava", time(Tasks::javaCJava, unit));
        used.put("javaCC", time(Tasks::javaCC, 3 * unit));
        collect();
        try (PrintWriter file = new PrintWriter(args[1], "UTF-8")) {
            used.forEach((task, nanoseconds) -> file.println(task + " " + nanoseconds));
        }
    }
}
