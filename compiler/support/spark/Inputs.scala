// Has the executors read an argument, from files or a DataFrame, into cached blocks.
package raddle
package spark

import java.util.{Arrays, Locale}

import org.apache.hadoop.fs.Path
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.FileSourceScanExec
import org.apache.spark.sql.execution.datasources.{DataSource, FileScanRDD}
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types.{ArrayType, DataType}
import org.apache.spark.sql.vectorized.ColumnarBatch
import org.apache.spark.sql.{DataFrame, SparkSession}

/** One array of an argument or a result. A lone array has no name, and a tuple's are numbered. */
final case class Leaf(name: String, element: String, rank: Int) {
  def label: String = if (name.isEmpty) "result" else name
}

/** The rows of one partition. `file` is empty for a DataFrame. */
final case class Split(partition: Int, file: String, isFirst: Boolean)

final case class Scan(rows: RDD[_], splits: IndexedSeq[Split], reader: Reader)

abstract class Reader extends Serializable {
  /** Gives how many rows and how many lines it has read. */
  def read(split: Split, rows: Iterator[Any], columns: IndexedSeq[Column]): Either[BadRow, (Long, Long)]
}

/** `label` names it in messages. */
abstract class Source(val label: String, val parameter: String, val leaves: Seq[Leaf]) {
  /** Of the columns. */
  def names: IndexedSeq[String]
  def isList(column: Int): Boolean = false

  /** Refuses a column that cannot bind to `element`, and gives its width if it holds lists. */
  def examine(column: Int, element: String): Option[Long] = None

  def scan(columns: IndexedSeq[Int]): Scan

  protected def lineWord: String = "row"
  protected def refuse(why: String): Nothing = throw new Refusal(s"$label: $why")

  /** For each leaf, the columns that it is made of. */
  private lazy val columns = chooseColumns

  protected def chooseColumns: Seq[IndexedSeq[Int]] = columnsAmong(names, hasNames = true)

  protected final def columnsAmong(names: IndexedSeq[String], hasNames: Boolean): Seq[IndexedSeq[Int]] = {
    val unindexed = names.indices.filterNot(at => names.size > 1 && hasNames && Source.IndexNames(names(at)))
    leaves.zipWithIndex.map {
      case (leaf, _) if leaf.rank < 1 || leaf.rank > 2 => refuse("executors read vectors, matrices and tables of those")
      case (Leaf("", _, rank), _) =>
        val own = Source.find(names, parameter).filter(at => hasNames && isList(at) == (rank == 2))
        if (rank == 1 && own.isEmpty && unindexed.size != 1)
          refuse(s"it has ${unindexed.size} columns and none is named `$parameter`, but the type is a vector")
        if (own.size == 1) own else unindexed
      case (leaf, _) if hasNames && !leaf.name.head.isDigit =>
        val found = Source.find(names, leaf.name)
        if (found.size > 1) refuse(s"the name `${leaf.name}` occurs more than once")
        if (found.isEmpty) refuse(s"nothing is named `${leaf.name}`; the names are [${names.take(30).mkString(", ")}]")
        found
      case (leaf, at) => Vector(unindexed.lift(at).getOrElse(refuse(s"no column is left for `${leaf.name}`")))
    }
  }

  private lazy val listWidths: Seq[Option[Long]] = leaves.zip(columns).map { case (leaf, own) =>
    val wantsLists = leaf.rank == 2 && (leaf.name.nonEmpty || own.size == 1 && isList(own.head))
    for (at <- own if isList(at) != wantsLists)
      refuse(s"the column `${names(at)}` holds ${if (wantsLists) "no " else ""}lists, which does not fit the type")
    own.map(examine(_, leaf.element)).headOption.flatten
  }

  /** The sizes of each leaf after the first. */
  lazy val rowShapes: Seq[Seq[Long]] = leaves.indices.map { at =>
    Seq(listWidths(at).getOrElse(columns(at).size.toLong)).take(leaves(at).rank - 1)
  }

  /** One job, which reads only the leaves that are wanted. */
  def load(cluster: Cluster, isWanted: Seq[Boolean]): Loaded = {
    val wanted = leaves.indices.filter(isWanted)
    val Scan(rows, splits, reader) = scan(wanted.flatMap(columns))
    val targets = wanted.map(at => Source.Target(leaves(at).element, columns(at).map(names), listWidths(at), rowShapes(at)))
    val stage = cluster.stage(splits.size, new Feed.Source(rows, splits.map(_.partition)))(Source.task(splits, reader, targets))
    val batch = cluster.run(stage, _ => true)
    def tally(block: Int) = batch.summaries(block).values.last.asInstanceOf[Source.Tally]
    for ((block, at) <- batch.summaries.zipWithIndex; BadRow(line, column, why) <- block.failure) {
      val (file, before) = (splits(at).file, (0 until at).filter(splits(_).file == splits(at).file).map(tally(_).lines).sum)
      val place = Seq(if (file.isEmpty) label else file, s"$lineWord ${before + line}", column).filter(_.nonEmpty)
      throw new Refusal(s"${place.mkString(", ")}: $why")
    }
    val tallies = splits.indices.map(tally)
    val (borders, missing) = (Borders.ofCounts(tallies.map(_.rows)), tallies.map(_.missing).sum)
    val arrays = leaves.indices.map { at =>
      val model = Column.modelOf(leaves(at).element).copy(shape = borders.starts.last +: rowShapes(at))
      if (isWanted(at)) new Spread(stage, wanted.indexOf(at), borders, model) else new Held(model)
    }
    val note = s"$label: $missing missing ${if (missing == 1) "value is" else "values are"} read as NaN"
    Loaded(arrays, leaves, tallies.flatMap(_.strings).distinct, Option.when(missing > 0)(note))
  }
}

object Source {
  /** What pandas calls the index that it saves. */
  private val IndexNames = Set("", "Unnamed: 0", "__index_level_0__")

  /** How to make one leaf. */
  final case class Target(element: String, names: IndexedSeq[String], listWidth: Option[Long], rowShape: Seq[Long])

  /** The last value of a block that was read. */
  final case class Tally(rows: Long, lines: Long, missing: Long, strings: Seq[String])

  /** If none is spelled the same, letter case is ignored, and a space or hyphen stands for an underscore. */
  def find(names: IndexedSeq[String], wanted: String): IndexedSeq[Int] = {
    def plain(name: String) = name.toLowerCase(Locale.ROOT).replace(' ', '_').replace('-', '_')
    val exact = names.indices.filter(names(_) == wanted)
    if (exact.nonEmpty) exact else names.indices.filter(at => plain(names(at)) == plain(wanted))
  }

  def shown(path: String): String = path.replaceFirst("^file:/+", "/")

  def column(name: String): org.apache.spark.sql.Column = col("`" + name.replace("`", "``") + "`")

  private def task(splits: IndexedSeq[Split], reader: Reader, targets: Seq[Target]): (Int, Seq[Any]) => Block = (block, given) => {
    val strings = new BlockStrings
    val columns = targets.map(target => target.names.map(new Column(_, target.element, target.listWidth, strings)))
    reader.read(splits(block), given.head.asInstanceOf[Iterator[Any]], columns.flatten.toIndexedSeq) match {
      case Left(bad) => Block(Nil, failure = Some(bad))
      case Right((rows, lines)) =>
        val arrays = targets.zip(columns).map {
          case (target, Seq(only)) => only.finish().copy(shape = rows +: target.rowShape)
          case (target, several)   => Column.sideBySide(several.map(_.finish()), rows, Column.modelOf(target.element))
        }
        Block(arrays :+ Tally(rows, lines, columns.flatten.map(_.missing).sum, strings.texts.toVector))
    }
  }

  /** A session in which each split of each file is a partition, whatever the cluster's size. */
  def sessionForFiles(spark: SparkSession, cluster: Cluster): SparkSession = {
    val own = spark.newSession()
    for (key <- Seq("maxPartitionBytes", "openCostInBytes")) own.conf.set(s"spark.sql.files.$key", cluster.blockBytes)
    own.conf.set("spark.sql.files.maxPartitionNum", Int.MaxValue.toLong)
    // Without these, a column that the program never names could stop it.
    for (key <- Seq("caseSensitive", "legacy.parquet.nanosAsLong")) own.conf.set(s"spark.sql.$key", true)
    own
  }

  /** The scan under `frame`, and its splits in order of file name, with `part.2` before `part.10`. Spark's own order is by size. */
  def filesOf(frame: DataFrame, label: String): (FileSourceScanExec, IndexedSeq[Split]) = {
    val scan = frame.queryExecution.sparkPlan.collectFirst { case scan: FileSourceScanExec => scan }.get
    val parts = scan.inputRDD.asInstanceOf[FileScanRDD].filePartitions.map(part => (part.index, part.files.head))
    val isLone = parts.map(_._2.filePath).distinct.size == 1
    val keyed = parts.map { case (index, file) =>
      val name = file.toPath.toString
      (("[0-9]+".r.replaceAllIn(name, digits => "0" * (20 - digits.matched.length) + digits.matched), name, file.start), index, file)
    }
    val splits = keyed.sortBy(_._1).map { case (_, index, file) =>
      Split(index, if (isLone) label else shown(file.toPath.toString), file.start == 0)
    }
    (scan, splits.toIndexedSeq)
  }

  /** By the name's extension, or for a folder by that of its first file. */
  def open(spark: SparkSession, path: String, parameter: String, leaves: Seq[Leaf]): Source = {
    val (place, label) = (new Path(path), shown(path))
    val system = place.getFileSystem(spark.sparkContext.hadoopConfiguration)
    val isPattern = !system.exists(place)
    val folders = if (isPattern) Nil else system.listStatus(place).toSeq.filter(_.isDirectory).map(_.getPath.getName)
    if (folders.contains("_delta_log"))
      throw new Refusal(s"$label: it is a Delta Lake table, whose files may hold deleted rows: pass a DataFrame to a built jar")
    // Spark either makes a column of folders such as `year=2020`, or looks into folders of other names.
    val isNested = folders.exists(name => !name.contains('=') && !"._".contains(name.head))
    def reader = spark.read.option(DataSource.GLOB_PATHS_KEY, isPattern).option("recursiveFileLookup", isNested)
    val lines = reader.text(path)
    val first = lines.inputFiles.minOption.getOrElse(throw new Refusal(s"$label: it holds no files, or their names start with _ or ."))
    val isText = first.toLowerCase(Locale.ROOT).matches(""".*\.(csv|tsv|txt|dat|data|tbl)(\.\w+)?""")
    if (isText) new TextSource(lines, label, parameter, leaves)
    else new FrameSource(reader.parquet(path), Some(label), parameter, leaves)
  }
}

/** An argument that the executors have read. Its strings are positions in `strings`, or if it `isRaw` in each block's. */
final case class Loaded(arrays: Seq[Data], leaves: Seq[Leaf], strings: Seq[String], note: Option[String], isRaw: Boolean = true) {
  /** `dictionary` holds every string of the run, in the order of their codes. */
  def coded(cluster: Cluster, dictionary: Array[String]): Seq[Data] = {
    val texts = arrays.zip(leaves).collect { case (array: Spread, leaf) if leaf.element == "str" => array }
    if (texts.isEmpty) return arrays
    val positions = dictionary.iterator.zipWithIndex.toMap
    val (slots, shared) = (texts.map(_.slot), cluster.context.broadcast(if (isRaw) Left(positions) else Right(strings.map(positions).toArray)))
    replaced(texts, texts.head.borders, cluster.cache(cluster.stage(texts.head.borders.count, new Feed.Own(texts.head.blocks)) { (_, given) =>
      val block = Block(given.head.asInstanceOf[Seq[Any]])
      val codes = shared.value.left.map(block.values.last.asInstanceOf[Source.Tally].strings.map(_).toArray).merge
      Block(slots.map(block.array).map { local =>
        val (old, cells) = (local.cells.asInstanceOf[Array[Int]], new Array[Int](local.size.toInt))
        Arrays.setAll(cells, (at: Int) => codes(old(at)))
        local.copy(cells = cells)
      })
    }))
  }

  /** The same in blocks that depend on its size alone. How a DataFrame is partitioned may depend on the cluster. */
  def recut(cluster: Cluster): Loaded = {
    val whole = coded(cluster, strings.toArray)
    val spread = whole.collect { case array: Spread => array }
    if (spread.isEmpty) return this
    val borders = cluster.cut(spread.head.rows, spread.map(_.model.bytes.toDouble).sum)
    val blocks = cluster.stage(borders.count, spread.map(cluster.rows(_, borders)): _*)((_, given) => Block(given))
    cluster.run(blocks, _ => true)
    copy(arrays = copy(arrays = whole).replaced(spread, borders, blocks), isRaw = false)
  }

  private def replaced(old: Seq[Spread], borders: Borders, blocks: Stage): Seq[Data] = arrays.map {
    case array: Spread if old.contains(array) => new Spread(blocks, old.indexOf(array), borders, array.model)
    case other                                => other
  }
}

/** Parquet files at `path`, or else any DataFrame. */
final class FrameSource(frame: DataFrame, path: Option[String], parameter: String, leaves: Seq[Leaf])
    extends Source(path.getOrElse(s"`$parameter`"), parameter, leaves) {
  val names: IndexedSeq[String] = frame.schema.names.toIndexedSeq

  override def isList(column: Int): Boolean = frame.schema(column).dataType.isInstanceOf[ArrayType]

  override def examine(column: Int, element: String): Option[Long] = {
    val kind = frame.schema(column).dataType
    val scalar = kind match { case ArrayType(inner, _) => inner; case other => other }
    if (!Column.canBind(scalar, element)) refuse(s"the column `${names(column)}` is ${kind.simpleString}, which does not bind to $element")
    Option.when(isList(column))(selected(Seq(column)).head(1).filterNot(_.isNullAt(0)).map(_.getSeq(0).size.toLong).sum)
  }

  def scan(columns: IndexedSeq[Int]): Scan = {
    val (chosen, kinds) = (selected(columns.distinct), columns.map(frame.schema(_).dataType))
    path match {
      case Some(_) =>
        val (scan, splits) = Source.filesOf(chosen, label)
        Scan(scan.inputRDD, splits, new RowReader(columns.map(at => scan.output.indexWhere(_.name == names(at))), kinds))
      case None =>
        val rows = chosen.queryExecution.toRdd
        Scan(rows, rows.partitions.indices.map(Split(_, "", isFirst = false)), new RowReader(columns.map(columns.distinct.indexOf), kinds))
    }
  }

  private def selected(columns: Seq[Int]) = frame.select(columns.map(at => Source.column(names(at))): _*)
}

private final class RowReader(positions: IndexedSeq[Int], kinds: IndexedSeq[DataType]) extends Reader {
  def read(split: Split, rows: Iterator[Any], columns: IndexedSeq[Column]): Either[BadRow, (Long, Long)] = {
    val (places, types, targets) = (positions.toArray, kinds.toArray, columns.toArray)
    var count = 0L
    var at = 0
    try {
      rows.foreach { next =>
        at = 0
        while (at < places.length) {
          next match {
            case batch: ColumnarBatch => targets(at).putAll(batch.column(places(at)), batch.numRows)
            case row: InternalRow     => targets(at).put(row, places(at), types(at))
          }
          at += 1
        }
        count += (next match { case batch: ColumnarBatch => batch.numRows; case _ => 1 })
      }
      Right((count, count))
    } catch { case bad: BadValue => Left(BadRow(targets(at).rows + 1, s"column `${targets(at).name}`", bad.getMessage)) }
  }
}
