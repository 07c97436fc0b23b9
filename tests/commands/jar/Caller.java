import com.example.models.Kmeans;
import com.example.models.KmeansRunner;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.Random;
import java.util.stream.IntStream;
import raddle.Hardware;
import raddle.RaddleException;
import raddle.Settings;
import raddle.Tensor;
import raddle.shop.Result;
import raddle.shop.Sales;
import raddle.shop.Shop;

/** Calls two jars in one JVM, and prints what it sees. */
public class Caller {
  public static void main(String[] arguments) {
    System.out.println("vectors: " + (Hardware.vectorBits() > 0));
    shop();
    kmeans();
  }

  static void shop() {
    var sales = new Sales(new String[] {"tea", "gift", "bun", "tea"}, new byte[] {2, 1, -56, 1}, new double[] {1.5, 0, 0.5, 2});
    Tensor<float[]> weights = Tensor.fromRows(new float[][] {{1, 2}, {3, 4}, {5, 6}});
    Result result = Shop.main(sales, weights, 2);
    System.out.println(Arrays.toString(result.takings().item()) + Arrays.toString(result.takings().total()));
    System.out.println(Arrays.toString(result.scaled().shape()) + Arrays.toString(result.scaled().row(2)));
    System.out.println(result.picked()._0() + " " + result.picked()._1().equals("\u20ac") + " " + result.picked()._2());
    try {
      new raddle.shop.ShopRunner(Settings.standard().withOutput(line -> {})).main(sales, weights, 9, "$");
    } catch (RaddleException fault) {
      System.out.println(fault.line() + " " + fault.getMessage());
    }
    for (Runnable misuse : new Runnable[] {
      () -> Shop.main(new Sales(sales.item(), new byte[1], sales.price()), weights, 0),
      () -> Shop.main(sales, weights, 0, "$", new float[5]),
      () -> Shop.main(sales, Tensor.of(new float[8], 2, 2, 2), 0),
      () -> Kmeans.main(Tensor.of(new float[8], 2, 4), weights),
    }) {
      try {
        misuse.run();
      } catch (IllegalArgumentException refusal) {
        System.out.println(refusal.getMessage());
      }
    }
  }

  static void kmeans() {
    int rows = 40_003;
    var random = new Random(1);
    var cells = new float[3 * rows];
    for (int at = 0; at < cells.length; at++) cells[at] = 10 * (at / 3 % 2) + random.nextFloat();
    var original = cells.clone();
    var points = Tensor.of(cells, rows, 3);
    var start = Tensor.of(new float[] {0, 0, 0, 9, 9, 9}, 2, 3);

    var alone = new KmeansRunner(Settings.standard().withThreads(1));
    var meter = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
    long bytes = Long.MAX_VALUE;
    for (int call = 0; call < 200 && bytes >= 8 * rows; call++) {
      long before = meter.getCurrentThreadAllocatedBytes();
      alone.main(points, start);
      bytes = meter.getCurrentThreadAllocatedBytes() - before;
    }
    System.out.println("no object for each vector: " + (bytes < 8 * rows));

    float[] centers = alone.main(points, start).centers().data();
    System.out.printf(java.util.Locale.ROOT, "%.1f %.1f%n", centers[0], centers[5]);
    var shared = new KmeansRunner(Settings.standard().withThreads(3));
    var results = IntStream.range(0, 8).mapToObj(call -> java.util.concurrent.CompletableFuture.supplyAsync(
      () -> shared.main(points, start).centers().data(), work -> new Thread(work).start())).toList();
    System.out.println("same bits: " + results.stream().allMatch(result -> Arrays.equals(result.join(), centers)));
    System.out.println("inputs kept: " + (Arrays.equals(cells, original) && start.data()[5] == 9));
  }
}
