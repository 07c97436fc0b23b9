// Runs programs on Spark for the `raddle` command. The driver's `spark/session.rs` is the other end, and lists the orders.
package raddle
package spark

import java.io.File
import java.nio.charset.StandardCharsets.UTF_8

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}

object Session {
  import Server.{answer, wire}

  private final val SendResults = 1

  private[this] val json = new ObjectMapper
  private[this] lazy val application = new Application
  private[this] var program: Prepared = _

  def main(arguments: Array[String]): Unit = {
    System.setOut(System.err)
    new Watch().start()
    // The command is compiling meanwhile. A failure comes again with the first order.
    val failure = scala.util.Try(Application.explaining(None)(application)).failed.toOption
    while (true) {
      var reply: Option[AnyRef] = None
      answer {
        if (wire.read() == SendResults) Server.sendResults(program.collected)
        else {
          val order = json.readTree(Server.readInput().asInstanceOf[Array[Byte]])
          val words = if (order.has("dictionary")) Vector.fill(wire.read().toInt)(Server.readInput()) else Nil
          if (order.get("do").asText == "stop") stop(failure.isEmpty)
          reply = Some(try failure.fold(obey(order, words))(throw _) catch {
            case refusal: Refusal => Map("error" -> refusal.getMessage, "inData" -> refusal.isInData).asJava
          })
        }
      }
      for (bytes <- reply.map(json.writeValueAsString(_).getBytes(UTF_8))) {
        wire.write(bytes.length.toLong)
        wire.write(bytes, bytes.length)
      }
    }
  }

  private def stop(hasStarted: Boolean): Unit = {
    if (hasStarted) application.spark.stop()
    System.exit(0)
  }

  /** Takes the lines that were surveyed. */
  private def layout(survey: JsonNode)(lines: Seq[String]): Layout = {
    val columns = survey.get("columns").asScala.map(_.asScala.map(_.asInt).toVector).toVector
    val cells = Cells(survey.get("decimalComma").asBoolean, Some(survey.get("isDayFirst")).filterNot(_.isNull).map(_.asBoolean))
    Layout(survey.get("separator").asText.head, lines.take(survey.get("headLines").asInt), survey.get("width").asInt, columns, cells)
  }

  private def obey(order: JsonNode, words: Seq[Any]): AnyRef = application.watching {
    def items(key: String) = order.path(key).asScala.toVector
    def leaves = items("leaves").map(leaf => Leaf(leaf.get(0).asText, leaf.get(1).asText, leaf.get(2).asInt))
    def text(key: String) = order.get(key).asText
    order.get("do").asText match {
      case "begin" =>
        application.cluster.keepOnly(Nil)
        program = new Prepared(application)
        items("out").foreach(path => Frames.requireReplaceable(application.spark, path.asText))
        null
      case "open" => program.open(text("path"), text("parameter"), leaves) match {
        case source: TextSource => Seq(source.sampled, source.sample.mkString("", "\n", "\n")).asJava
        case _                  => null
      }
      case "measure" => program.measure(Option(order.get("survey")).filterNot(_.isNull).map(layout)).map(_.asJava).asJava
      case "await" => Boolean.box(application.awaitExecutors())
      case "read" =>
        val loaded = program.read(items("wanted").map(_.asBoolean))
        Map("strings" -> loaded.flatMap(_.strings).asJava, "notes" -> loaded.flatMap(_.note).asJava).asJava
      case "bind" =>
        program.bind(new File(text("jar")), text("plan"), items("dictionary").map(_.asText).toArray, items("areRead").map(_.asBoolean), words)
        null
      case "call" =>
        program.call(new Threads(order.get("threads").asInt))
        null
      case "longest" => program.longest(order.get("always").asBoolean).asJava
      case "collect" =>
        program.collect(items("skipped").map(_.asBoolean))
        null
      case "write" => Long.box(program.write(text("path"), order.get("isText").asBoolean, items("chosen").map(_.asBoolean), leaves, text("rest")))
    }
  }
}

/** One program with its inputs. */
private final class Prepared(application: Application) {
  import application.{cluster, spark}

  private[this] var sources = Vector.empty[Source]
  private[this] var loaded = Vector.empty[Loaded]
  private[this] var plan: Plan = _
  private[this] var dictionary: Array[String] = _
  private[this] var inputs, results: Seq[Any] = _
  var collected: Array[Any] = _

  def open(path: String, parameter: String, leaves: Seq[Leaf]): Source = Application.explaining(Some(path)) {
    sources :+= Source.open(application.forFiles, path, parameter, leaves)
    sources.last
  }

  /** Gives the sizes after the first of each leaf of what was opened last. */
  def measure(layout: Option[Seq[String] => Layout]): Seq[Seq[Long]] = Application.explaining(Some(sources.last.label)) {
    sources.last match { case text: TextSource => text.surveyed = layout.map(_(text.sample)); case _ => }
    sources.last.rowShapes
  }

  def read(isWanted: Seq[Boolean]): Seq[Loaded] = {
    loaded = sources.zip(Loops.runs(sources.map(_.leaves.size))).map { case (source, own) =>
      Application.explaining(Some(source.label))(source.load(cluster, own.map(isWanted)))
    }
    loaded
  }

  /** `words` are those of the inputs that the executors have not read. */
  def bind(jar: File, planClass: String, strings: Array[String], areRead: Seq[Boolean], words: Seq[Any]): Unit = {
    plan = application.load(jar).loadClass(planClass).getConstructor().newInstance().asInstanceOf[Plan]
    dictionary = strings
    val (read, given) = (loaded.flatMap(_.coded(cluster, strings)).iterator, words.iterator)
    inputs = plan.inputs.zip(areRead).map {
      case (_, true)  => read.next()
      case (input, _) => Dense.fromWords(given, input.sizes.size) match { case array: Dense => new Held(array); case word => word }
    }
  }

  def call(threads: Executor): Unit = {
    results = null
    collected = null
    results = new Run(cluster, threads, Server.output)(plan, inputs)
  }

  /** Which results have the most rows. None, unless it is `always` asked or some result is large and spread. */
  def longest(always: Boolean): Seq[Boolean] = {
    val isLarge = results.exists { case array: Spread => array.model.bytes > cluster.smallBytes; case _ => false }
    Result.longest(results).map(_ && (always || isLarge))
  }

  def collect(skipped: Seq[Boolean]): Unit = {
    val wanted = results.zip(skipped).map { case (array: Data, true) => new Held(array.model.blank(0)); case (value, _) => value }
    val refuse = Result.tooLarge("have the executors write it, with --out result.parquet")
    collected = cluster.collect(wanted, refuse).flatMap { case held: Held => held.model.words; case word => Seq(word) }.toArray
  }

  /** Gives the number of rows. */
  def write(path: String, isText: Boolean, chosen: Seq[Boolean], leaves: Seq[Leaf], rest: String): Long = {
    val arrays = results.zip(chosen).collect { case (array: Data, true) => array }
    Application.explaining(Some(path))(Frames.write(Frames.of(spark, cluster, leaves, arrays, dictionary, isText), path, isText, rest))
    arrays.head.rows
  }
}
