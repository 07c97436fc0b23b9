// Arrays as a DataFrame, which the executors can write.
package raddle
package spark

import java.nio.charset.StandardCharsets.UTF_8
import java.util.UUID

import scala.util.Using

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.types._
import org.apache.spark.sql.{DataFrame, Row, SparkSession}

object Frames {
  /** A column for each array, which all have as many rows. Further axes are lists, or for `isText` columns of their own. */
  def of(spark: SparkSession, cluster: Cluster, leaves: Seq[Leaf], arrays: Seq[Data], dictionary: Array[String], isText: Boolean = false): DataFrame = {
    val fields = leaves.zip(arrays).flatMap { case (leaf, array) =>
      val (name, scalar) = (leaf.label, sparkType(leaf.element))
      if (isText && leaf.rank > 1) (0L until array.model.rowCells).map(at => StructField(s"${name}_$at", scalar, nullable = false))
      else Seq(StructField(name, (1 until leaf.rank).foldLeft(scalar)((inner, _) => ArrayType(inner, containsNull = false)), nullable = false))
    }
    val texts = if (leaves.exists(_.element == "str")) dictionary else Array.empty[String]
    val strings = cluster.context.broadcast(if (isText) texts.map(inert) else texts)
    val borders = cluster.bordersFor(arrays.head.rows, arrays, arrays.map(_.model.bytes.toDouble).sum)
    val blocks = cluster.stage(borders.count, arrays.map(cluster.rows(_, borders)): _*)((_, given) => Block(given))
    val rows = blocks.flatMap { block =>
      val (columns, texts) = (leaves.indices.map(at => (block.array(at), leaves(at).element)), strings.value)
      Iterator.range(0, block.array(0).rows).map { row =>
        Row.fromSeq(columns.flatMap { case (array, element) =>
          def cell(at: Int) = boxed(element, array.word(at), texts)
          def nested(first: Int, sizes: Seq[Long]): Any =
            if (sizes.isEmpty) cell(first) else Seq.tabulate(sizes.head.toInt)(at => nested(first * sizes.head.toInt + at, sizes.tail))
          if (isText) Seq.tabulate(array.rowCells.toInt)(at => cell(row * array.rowCells.toInt + at)) else Seq(nested(row, array.shape.tail))
        })
      }
    }
    spark.createDataFrame(rows, StructType(fields))
  }

  /** Writes a folder of parts beside `path`, and then moves it there. `rest` is JSON to keep with them, if not empty. */
  def write(frame: DataFrame, path: String, isText: Boolean, rest: String): Unit = {
    val destination = new Path(path)
    val files = destination.getFileSystem(frame.sparkSession.sparkContext.hadoopConfiguration)
    def beside(role: String) = new Path(files.makeQualified(destination).getParent, s".raddle-$role-${UUID.randomUUID}")
    def move(from: Path, to: Path) = if (!files.rename(from, to)) throw new Refusal(s"$path: cannot rename $from to $to")
    requireReplaceable(frame.sparkSession, path)
    val (draft, old) = (beside("draft"), beside("old"))
    try {
      val verbatim = Map("header" -> "true", "escape" -> "\"", "ignoreLeadingWhiteSpace" -> "false", "ignoreTrailingWhiteSpace" -> "false")
      if (isText) frame.write.options(verbatim).csv(draft.toString) else frame.write.parquet(draft.toString)
      if (rest.nonEmpty) Using.resource(files.create(new Path(draft, "_rest.json")))(_.write(rest.getBytes(UTF_8)))
      if (files.exists(destination)) move(destination, old)
      move(draft, destination)
      files.delete(old, true)
    } finally files.delete(draft, true)
  }

  def requireReplaceable(spark: SparkSession, path: String): Unit = {
    val destination = new Path(path)
    val files = destination.getFileSystem(spark.sparkContext.hadoopConfiguration)
    val isFolder = files.exists(destination) && files.getFileStatus(destination).isDirectory
    val names = if (isFolder) files.listStatus(destination).map(_.getPath.getName).toSeq else Nil
    for (name <- names.find(!_.matches("""\.?(part-\d+-.*|(_SUCCESS|_rest\.json)(\.crc)?)""")))
      throw new Refusal(s"$path: it is a folder that holds `$name`, which is no part of an earlier result")
  }

  /** Text that a spreadsheet would evaluate gets an apostrophe. */
  private def inert(text: String) =
    if (text.stripLeading.headOption.exists("=+-@".contains(_)) && !Cells.Plain.reads(text, "f64")) "'" + text else text

  private def sparkType(element: String): DataType = element match {
    case "bool"        => BooleanType
    case "u8" | "i32"  => IntegerType
    case "u32" | "i64" => LongType
    case "u64"         => DecimalType(20, 0)
    case "f32"         => FloatType
    case "f64"         => DoubleType
    case "str"         => StringType
  }

  /** A word as the value that Spark has for its type. */
  def boxed(element: String, word: Long, strings: Array[String]): Any = element match {
    case "f32"         => Rd.fromBits(word.toInt)
    case "f64"         => Rd.fromBits(word)
    case "i64" | "u32" => word
    case "i32" | "u8"  => word.toInt
    case "str"         => strings(word.toInt)
    case "bool"        => word != 0
    case "u64"         => new java.math.BigDecimal(java.lang.Long.toUnsignedString(word))
  }
}
