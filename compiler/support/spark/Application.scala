// Starts Spark, and puts its failures into a sentence.
package raddle
package spark

import java.io.File
import java.net.{InetSocketAddress, Socket, URI, URLClassLoader}
import java.nio.file.Files
import java.util.concurrent.{Executors, TimeUnit}

import scala.collection.mutable
import scala.util.control.NonFatal
import scala.util.{Try, Using}

import org.apache.hadoop.fs.FileUtil
import org.apache.spark.SparkConf
import org.apache.spark.sql.SparkSession

/** A Spark application that Raddle starts itself, with what `spark-submit` was told. */
final class Application {
  import Application._

  private[this] val scratch = Files.createTempDirectory("raddle").toFile
  sys.addShutdownHook(FileUtil.fullyDelete(scratch))

  private[this] val settings = new SparkConf()
    .setIfMissing("spark.app.name", "raddle")
    .setIfMissing("spark.master", "local[*]")
    .setIfMissing("spark.log.level", "WARN")
    .setIfMissing("spark.ui.enabled", "false")
    .setIfMissing("spark.ui.showConsoleProgress", "false")
    .setIfMissing("spark.driver.maxResultSize", "0")
    .setIfMissing("spark.sql.warehouse.dir", new File(scratch, "warehouse").toURI.toString)
    .setIfMissing("spark.cleaner.referenceTracking.cleanCheckpoints", "true")
  private[this] val master = settings.get("spark.master")
  private[this] val isLocal = master.startsWith("local")
  private[this] val loaders = mutable.Map.empty[String, ClassLoader]

  val spark: SparkSession = {
    masterGone().foreach(throw _)
    if (isLocal) settings.setIfMissing("spark.driver.host", "127.0.0.1").setIfMissing("spark.driver.bindAddress", "127.0.0.1")
    SparkSession.builder().config(settings).getOrCreate()
  }

  val cluster = new Cluster(spark.sparkContext)
  lazy val forFiles: SparkSession = Source.sessionForFiles(spark, cluster)

  if (isLocal && spark.sparkContext.getCheckpointDir.isEmpty) spark.sparkContext.setCheckpointDir(new File(scratch, "checkpoints").toURI.toString)

  /** Whether a cluster has given an executor within the time that Spark allows for all of them, or is not expected to. */
  def awaitExecutors(): Boolean = isLocal || settings.getBoolean("spark.dynamicAllocation.enabled", false) || {
    val deadline = spark.sparkContext.startTime + settings.getTimeAsMs("spark.scheduler.maxRegisteredResourcesWaitingTime", "30s")
    while (!hasExecutors && System.currentTimeMillis < deadline) Thread.sleep(50)
    hasExecutors
  }

  /** The driver is listed too. */
  private def hasExecutors = spark.sparkContext.statusTracker.getExecutorInfos.length > 1

  /** Gives a program's classes to the executors, and a loader of them for the driver. */
  def load(jar: File): ClassLoader = loaders.getOrElseUpdate(jar.getName, {
    spark.sparkContext.addJar(jar.toURI.toString)
    new URLClassLoader(Array(jar.toURI.toURL), getClass.getClassLoader)
  })

  /** A standalone application whose master and executors have all gone would wait for them for ever. */
  def watching[A](work: => A): A = {
    val context = spark.sparkContext
    val check: Runnable = () => if (!hasExecutors && masterGone().nonEmpty) context.cancelAllJobs()
    val checks = timer.scheduleWithFixedDelay(check, 2, 2, TimeUnit.SECONDS)
    try explaining(None)(work)
    catch { case refusal: Refusal if !refusal.isInData => throw masterGone().getOrElse(refusal) }
    finally checks.cancel(false)
  }

  /** Spark itself tries a standalone master for a minute before it gives up. */
  private def masterGone(): Option[Refusal] = {
    val addresses = if (master.startsWith("spark://")) master.stripPrefix("spark://").split(',').toSeq else Nil
    val tries = addresses.to(LazyList).map { address =>
      val url = Try(new URI(s"spark://$address")).filter(url => url.getHost != null && url.getPort >= 0)
      val peer = url.getOrElse(throw new Refusal(s"the master $master is not of the form spark://HOST:PORT", isInData = false))
      Using(new Socket)(_.connect(new InetSocketAddress(peer.getHost, peer.getPort), 10000))
    }
    Option.when(tries.nonEmpty && tries.forall(_.isFailure)) {
      val why = tries.head.failed.get match { case _: java.net.UnknownHostException => "unknown host"; case other => other.getMessage }
      new Refusal(s"the Spark master at $master does not answer: $why", isInData = false)
    }
  }
}

object Application {
  private val timer = Executors.newSingleThreadScheduledExecutor { task =>
    val thread = new Thread(task, "raddle-watch")
    thread.setDaemon(true)
    thread
  }

  val TooLargeMessage = "the driver or one block needs an array of 2^31 elements or more, which the JVM cannot hold"

  private val LostExecutor = "(?s).*(ExecutorLostFailure|Master removed our application|SparkContext was shut down|cancellation of all jobs).*"

  /** Runs `work`, which reads or writes `file` if there is one. All that it throws is then Raddle's own. */
  def explaining[A](file: Option[String])(work: => A): A = try work catch {
    case NonFatal(failure) =>
      val causes = LazyList.iterate(failure)(_.getCause).takeWhile(_ != null).take(20)
      val messages = causes.map(cause => Option(cause.getMessage).getOrElse(cause.toString))
      val why = messages.last.linesIterator.nextOption().getOrElse("").replaceAll("""^\[[A-Z_.]+\] | SQLSTATE.*|.*most recent failure: """, "").take(400)
      throw causes.collectFirst { case own @ (_: Fault | _: TooLarge | _: Refusal | _: RaddleException) => own }.getOrElse {
        if (causes.exists(_.isInstanceOf[OutOfMemoryError]) || messages.exists(_.matches("(?s).*(exited with code 52|OutOfMemoryError).*")))
          new Refusal("out of memory in a Spark task: raise spark.executor.memory, or for local[*] spark.driver.memory")
        else if (file.nonEmpty && !messages.exists(_.matches(LostExecutor))) new Refusal(s"${Source.shown(file.get)}: $why")
        else new Refusal(s"Spark failed: $why", isInData = false)
      }
  }
}
