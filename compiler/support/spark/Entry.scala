// What the callers of a built program see, from Scala, from Java and from `spark-submit`.
package raddle
package spark

import java.util.HashSet

import scala.annotation.varargs
import scala.collection.mutable

import org.apache.spark.ml.functions.vector_to_array
import org.apache.spark.ml.linalg.SQLDataTypes
import org.apache.spark.sql.{DataFrame, Dataset, SparkSession}

/** `default` is the text of a scalar's. One that the build has fixed `isFixed`. */
final case class Parameter(name: String, leaves: Seq[Leaf], default: Option[String] = None, isFixed: Boolean = false) {
  def path(leaf: Leaf): String = if (leaf.name.isEmpty) name else s"$name.${leaf.name}"
}

/** Where one of a plan's inputs comes from. */
sealed trait Origin
object Origin {
  case object Argument extends Origin
  final case class Literal(text: String) extends Origin
  case object DictionaryBytes extends Origin
  case object DictionaryOffsets extends Origin
}

/** A built program. */
abstract class Entry {
  /** The version with vectors of so many bits, or else the one with none. */
  def plan(bits: Int): Plan
  def parameters: Seq[Parameter]
  def origins: Seq[Origin]

  /** The leaves of arguments whose elements the program never reads. */
  def unread: Seq[String]
  def results: Seq[Leaf]
  def sites: Sites

  def on(spark: SparkSession): Caller = new Caller(this, spark, Settings.standard)
  def on(spark: SparkSession, settings: Settings): Caller = new Caller(this, spark, settings)

  /** Takes `NAME=VALUE` for each parameter, where an array's value is a path, and `--out FOLDER`. */
  def main(words: Array[String]): Unit = {
    def fail(why: String, status: Int) = {
      System.err.println(s"error: $why")
      System.exit(status)
    }
    val (before, after) = words.toSeq.span(_ != "--out")
    val (bindings, out) = ((before ++ after.drop(2)).map(_.split("=", 2)), after.lift(1))
    if (bindings.exists(_.length < 2) || after.size == 1) fail("the arguments are NAME=VALUE and --out FOLDER", 2)
    try {
      val application = new Application
      application.watching {
        out.foreach(Frames.requireReplaceable(application.spark, _))
        val result = bindings.foldLeft(on(application.spark))((caller, word) => caller.set(word(0), word(1))).call()
        val written = out.toSeq.flatMap(result.writeLongest)
        result.names.filterNot(written.contains).foreach(name => println(s"$name = ${result.show(name)}"))
      }
      application.spark.stop()
    } catch {
      case refusal: Refusal       => fail(refusal.getMessage, if (refusal.isInData) 1 else 3)
      case fault: RaddleException => fail(fault.getMessage, 1)
      case _: TooLarge            => fail(Application.TooLargeMessage, 1)
    }
  }
}

/** A program's arguments. What the executors have read stays cached from call to call, until `close`. */
final class Caller private[spark] (entry: Entry, spark: SparkSession, settings: Settings) extends AutoCloseable {
  private[this] val cluster = new Cluster(spark.sparkContext)
  private[this] val values = mutable.Map.empty[String, Any]
  private[this] val loaded = mutable.Map.empty[String, Loaded]

  /** A DataFrame or a path binds a table, a matrix or a vector. A number, a string, an array or a [[Tensor]] binds one
    * leaf, which inside a record is named `outer.inner`.
    */
  def set(name: String, value: Any): Caller = synchronized {
    val open = entry.parameters.filterNot(_.isFixed)
    if (!open.exists(parameter => parameter.name == name || parameter.leaves.exists(parameter.path(_) == name)))
      throw new Refusal(s"there is no parameter `$name`; the parameters are ${open.map(_.name).mkString(", ")}")
    values(name) = value
    loaded -= name
    this
  }

  /** Throws a [[RaddleException]] if a check fails, and a [[Refusal]] if an argument is wrong. */
  def call(): Result = synchronized {
    val texts = new HashSet[String]
    entry.origins.foreach { case Origin.Literal(text) => texts.add(text); case _ => }
    val arguments = entry.parameters.map { parameter =>
      read(parameter).toLeft(parameter.leaves.map(leaf => leaf -> own(parameter, leaf)))
    }
    arguments.foreach {
      case Left(read) => read.strings.foreach(texts.add)
      case Right(leaves) => leaves.map(_._2).foreach {
        case text: String                     => texts.add(text)
        case Dense(strings: Array[String], _) => strings.foreach(texts.add)
        case _                                =>
      }
    }
    val dictionary = new Dictionary(texts)
    val leaves = arguments.iterator.flatMap {
      case Left(read) => read.coded(cluster, dictionary.strings)
      case Right(leaves) => leaves.map(_._2).map {
        case text: String                         => dictionary.code(text).toLong
        case Dense(strings: Array[String], shape) => new Held(Dense(dictionary.codes(strings), shape))
        case array: Dense                         => new Held(array)
        case word                                 => word
      }
    }
    val inputs = entry.origins.map {
      case Origin.Argument          => leaves.next()
      case Origin.Literal(text)     => dictionary.code(text).toLong
      case Origin.DictionaryBytes   => new Held(Dense.vector(dictionary.bytes))
      case Origin.DictionaryOffsets => new Held(Dense.vector(dictionary.offsets))
    }
    cluster.pinned = loaded.values.flatMap(_.arrays).toSeq
    val run = new Run(cluster, settings.executor, entry.sites.output(dictionary.strings, settings.output, settings.warnings))
    // Executors may be older than the driver's processor.
    val bits = if (spark.sparkContext.master.startsWith("local")) Hardware.vectorBits else Plan.vectorBits(256)
    try new Result(spark, cluster, entry.results, run(entry.plan(bits), inputs), dictionary.strings)
    catch { case fault: Fault => throw entry.sites.exception(fault, dictionary.strings) }
  }

  def close(): Unit = synchronized {
    loaded.clear()
    cluster.pinned = Nil
    cluster.keepOnly(Nil)
  }

  private def read(parameter: Parameter): Option[Loaded] = {
    def load(source: => Source, path: Option[String]) = loaded.getOrElseUpdate(parameter.name, {
      val isWanted = parameter.leaves.map(leaf => !entry.unread.contains(parameter.path(leaf)))
      val read = path.fold(source.load(cluster, isWanted).recut(cluster))(_ => Application.explaining(path)(source.load(cluster, isWanted)))
      read.note.foreach(settings.warnings.accept)
      read
    })
    values.get(parameter.name).filter(_ => parameter.leaves.forall(_.rank > 0)).collect {
      case rows: Dataset[_] => load(new FrameSource(withLists(rows.toDF()), None, parameter.name, parameter.leaves), None)
      case path: String => load(Source.open(Source.sessionForFiles(spark, cluster), path, parameter.name, parameter.leaves), Some(path))
    }
  }

  private def withLists(frame: DataFrame): DataFrame =
    frame.schema.filter(_.dataType == SQLDataTypes.VectorType).foldLeft(frame) { (frame, field) =>
      frame.withColumn(field.name, vector_to_array(Source.column(field.name)))
    }

  /** A word, a string, or a [[Dense]] that may hold strings. */
  private def own(parameter: Parameter, leaf: Leaf): Any = {
    val path = parameter.path(leaf)
    def refuse(why: String) = throw new Refusal(s"the value given for `$path` is wrong: $why")
    val value = values.get(path).orElse(parameter.default).getOrElse(throw new Refusal(s"no value is given for `$path`"))
    val array = value match {
      case null              => refuse("it is null")
      case tensor: Tensor[_] => Dense(tensor.data.asInstanceOf[AnyRef], tensor.shape.toVector.map(_.toLong))
      case cells: Array[_]   => Dense.vector(cells)
      case _                 => Dense(null, Nil)
    }
    val wanted = if (leaf.element == "str") classOf[Array[String]] else Column.modelOf(leaf.element).cells.getClass
    if (array.shape.size != leaf.rank) refuse(s"it has ${array.shape.size} axes, and needs ${leaf.rank}")
    if (leaf.rank > 0 && array.cells.getClass != wanted) refuse(s"its elements need to be in a ${wanted.getSimpleName}")
    if (leaf.rank > 0) return array
    if (leaf.element == "str") return value.toString
    val column = new Column(path, leaf.element, None, new BlockStrings)
    try value match {
      case float: Float => column.putFloat(float.toDouble)
      case other        => Cells.Plain.put(other.toString, column)
    } catch { case bad: BadValue => refuse(bad.getMessage) }
    column.finish().word(0)
  }
}

/** The leaves of a result, by name: `outer.inner` inside records, and `result` for a lone value. */
final class Result private[spark] (spark: SparkSession, cluster: Cluster, leaves: Seq[Leaf], values: Seq[Any], strings: Array[String]) {
  def names: Array[String] = leaves.map(_.label).toArray

  /** Brings one leaf to the driver: a boxed scalar, an array, or for more axes a [[Tensor]]. */
  def get[A](name: String): A = {
    val element = leaves(position(name)).element
    val found = cluster.collect(Seq(values(position(name))), Result.tooLarge("take it as a frame")).head match {
      case held: Held =>
        val cells = Tensor.slice(held.model.cells, 0, held.model.size.toInt)
        val data = if (element == "str") cells.asInstanceOf[Array[Int]].map(strings(_)) else cells
        if (held.model.shape.size == 1) data else Tensor.of(data, held.model.shape.map(_.toInt): _*)
      case word: Long => Frames.boxed(element, word, strings)
    }
    found.asInstanceOf[A]
  }

  /** These arrays, or with no names the longest, as the columns of a DataFrame that stays on the executors. */
  @varargs def frame(names: String*): DataFrame = frameOf(if (names.isEmpty) longest else names.map(position), isText = false)

  private def longest: Seq[Int] = values.indices.filter(Result.longest(values))

  private def frameOf(chosen: Seq[Int], isText: Boolean): DataFrame = {
    val arrays = chosen.map(values).collect { case array: Data => array }
    if (arrays.isEmpty || arrays.size < chosen.size || arrays.exists(_.rows != arrays.head.rows))
      throw new Refusal("the columns of a frame are arrays with one number of rows")
    Frames.of(spark, cluster, chosen.map(leaves), arrays, strings, isText)
  }

  /** Gives their names. */
  private[spark] def writeLongest(path: String): Seq[String] = {
    val isText = path.stripSuffix("/").endsWith(".csv")
    Application.explaining(Some(path))(Frames.write(frameOf(longest, isText), path, isText, rest = ""))
    longest.map(leaves(_).label)
  }

  private[spark] def show(name: String): String = {
    val leaf = leaves(position(name))
    val words = cluster.collect(Seq(values(position(name))), Result.tooLarge("add --out FOLDER")).head match {
      case held: Held => held.model.shape.iterator ++ Iterator.range(0, held.model.size.toInt).map(held.model.word)
      case word: Long => Iterator(word)
    }
    Form.leaf(leaf.element, leaf.rank).read(words, strings).text(0, 0)
  }

  private def position(name: String): Int = leaves.indexWhere(_.label == name) match {
    case -1    => throw new Refusal(s"the result has no `$name`; it has ${names.mkString(", ")}")
    case found => found
  }
}

private[spark] object Result {
  /** Which of the values are the arrays with the most rows. */
  def longest(values: Seq[Any]): Seq[Boolean] = {
    val rows = values.map { case array: Data => array.rows; case _ => -1L }
    rows.map(own => own >= 0 && own == rows.max)
  }

  def tooLarge(remedy: String): (Long, Long) => Throwable = (needed, room) =>
    new Refusal(s"the result has $needed MB, but Spark's driver can take $room MB: $remedy")
}
