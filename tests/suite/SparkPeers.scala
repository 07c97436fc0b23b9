// Times built Raddle programs beside MLlib and Spark SQL, in one application. `spark.py` makes the data and runs this.

import scala.collection.mutable

import org.apache.spark.ml.classification.LogisticRegression
import org.apache.spark.ml.functions.array_to_vector
import org.apache.spark.mllib.clustering.{KMeans, KMeansModel}
import org.apache.spark.mllib.linalg.Vectors
import org.apache.spark.scheduler.{SparkListener, SparkListenerJobEnd}
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.{DataFrame, SparkSession}
import raddle.Tensor
import raddle.spark.Entry

object SparkPeers {
  private lazy val spark = SparkSession.builder().getOrCreate()
  private val jobEnds = mutable.ArrayBuffer.empty[Long]

  def main(arguments: Array[String]): Unit = {
    val Array(workload, entry, data, element) = arguments
    spark.sparkContext.addSparkListener(new SparkListener {
      override def onJobEnd(end: SparkListenerJobEnd): Unit = jobEnds.synchronized(jobEnds += end.time)
    })
    val program = Class.forName(entry + "$").getField("MODULE$").get(null).asInstanceOf[Entry]
    workload match {
      case "kmeans"  => kmeans(program, cached(data), element)
      case "logreg"  => logreg(program, cached(data))
      case "tpch_q1" => query1(program, data)
    }
    spark.stop()
  }

  /** One partition on each executor, which suits MLlib best. */
  private def cached(path: String): DataFrame = {
    val frame = spark.read.parquet(path).coalesce(2).cache()
    frame.count()
    frame
  }

  private def median(values: Seq[Double]) = values.sorted.apply(values.size / 2)

  private def report(name: String, seconds: Double): Unit = println(s"time\t$name\t$seconds")

  private def agree(ours: Seq[Double], theirs: Seq[Double], tolerance: Double): Unit = {
    val error = ours.zip(theirs).map { case (a, b) => (a - b).abs / b.abs.max(1) }.max
    require(ours.size == theirs.size && error <= tolerance, s"the answers differ by $error")
  }

  /** Each pass over the data is one job on every side. Reports the median time between the ends of the later half. */
  private def eachPass[A](name: String)(train: => A): A = {
    val start = System.currentTimeMillis
    val model = train
    Thread.sleep(200)
    val ends = jobEnds.synchronized(jobEnds.filter(_ > start).toVector)
    report(name, median(ends.zip(ends.tail).map { case (a, b) => (b - a) / 1e3 }.drop(ends.size / 2)))
    model
  }

  private def kmeans(program: Entry, frame: DataFrame, element: String): Unit = {
    val (k, steps) = (32, 8)
    val rows = frame.select(col("x").cast("array<double>"))
    val start = rows.head(k).map(_.getSeq[Double](0).toArray)
    val first = if (element == "f32") Tensor.fromRows(start.map(_.map(_.toFloat))) else Tensor.fromRows(start)
    val caller = program.on(spark).set("points", frame.select("x")).set("start", first)
    val centers = caller.set("steps", steps).call().frame("centers").select(col("centers").cast("array<double>")).collect()
    eachPass("raddle")(caller.set("steps", 3 * steps).call())
    caller.close()

    val vectors = rows.rdd.map(row => Vectors.dense(row.getSeq[Double](0).toArray))
    val byRow = new KMeans().setK(k).setMaxIterations(steps).setEpsilon(0).setInitialModel(new KMeansModel(start.map(Vectors.dense)))
    val model = eachPass("MLlib, by row")(byRow.run(vectors))
    agree(centers.flatMap(_.getSeq[Double](0)).toSeq, model.clusterCenters.flatMap(_.toArray).toSeq, 1e-2)
    // This solver cannot be given a start, and its work does not depend on one.
    val byBlock = new org.apache.spark.ml.clustering.KMeans().setK(k).setMaxIter(steps).setTol(0).setInitMode("random").setSolver("block")
    eachPass("MLlib, by block")(byBlock.fit(rows.select(array_to_vector(col("x")).as("features"))))
  }

  /** MLlib takes other steps, so both run to the optimum. A pass gives each the gradient. */
  private def logreg(program: Entry, frame: DataFrame): Unit = {
    val caller = program.on(spark).set("x", frame.select("x")).set("y", frame.select("y")).set("steps", 60)
    val weights = eachPass("raddle")(caller.call()).frame("w").select(col("w").cast("double")).collect().map(_.getDouble(0))
    caller.close()
    val labelled = frame.select(array_to_vector(col("x")).as("features"), col("y").cast("double").as("label"))
    val model = eachPass("MLlib")(new LogisticRegression().setFitIntercept(false).setMaxIter(30).setTol(0).fit(labelled))
    agree(weights.toSeq, model.coefficients.toArray.toSeq, 1e-3)
  }

  /** Each run starts from the files, with nothing cached. */
  private def query1(program: Entry, path: String): Unit = {
    def ours() = {
      val caller = program.on(spark).set("items", path)
      try caller.call().get[Array[Double]]("charge").toSeq
      finally caller.close()
    }
    def theirs() = spark.sql(s"""
      select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum(l_extendedprice * (1 - l_discount)),
        sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as charge, avg(l_quantity), avg(l_extendedprice),
        avg(l_discount), count(*)
      from parquet.`$path` where l_shipdate <= date '1998-09-02'
      group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus""").collect().map(_.getAs[Double]("charge")).toSeq
    agree(ours(), theirs(), 1e-9)
    val times = Seq.fill(8)(Seq(() => ours(), () => theirs()).map { run =>
      val start = System.nanoTime
      run()
      (System.nanoTime - start) / 1e9
    })
    Seq("raddle", "Spark SQL").zip(times.drop(3).transpose).foreach { case (name, own) => report(name, median(own)) }
  }
}
