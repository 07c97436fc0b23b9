// Delimited text on the executors. Spark splits the files into lines, so no value may span two.
package raddle
package spark

import java.math.BigDecimal
import java.time.LocalDate
import java.util.Locale

import scala.util.Try

import com.univocity.parsers.csv.{CsvParser, CsvParserSettings}
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.unsafe.types.UTF8String

/** The first line with any values decides the separator, the width and whether there is a header. */
final class TextSource(lines: DataFrame, path: String, parameter: String, leaves: Seq[Leaf])
    extends Source(path, parameter, leaves) {
  import Text._

  private[this] val (files, splits) = Source.filesOf(lines, label)

  private[this] val firstLine = {
    val heads = (rows: Iterator[InternalRow]) => rows.map(Text.line).find(Text.holdsValues(_, None))
    val found = splits.iterator.flatMap(split => files.inputRDD.context.runJob(files.inputRDD, heads, Seq(split.partition)).head)
    found.nextOption().getOrElse(refuse("it holds no rows"))
  }

  private[this] val separator = {
    val isOneText = leaves.map(leaf => (leaf.element, leaf.rank)) == Seq(("str", 1))
    "\t;|,".find(firstLine.replaceAll("\"[^\"]*\"", "").contains(_)).getOrElse(if (isOneText) ',' else ' ')
  }

  /** A separator at the end of a line starts no column. */
  private[this] val first = {
    val cells = Try(new Splitter(separator)(firstLine)).fold(bad => refuse(bad.getMessage), _.toIndexedSeq)
    if (cells.last.isEmpty && cells.size > leaves.size) cells.init else cells
  }

  override protected val hasNames: Boolean = {
    val wanted = leaves.map(leaf => if (leaf.name.isEmpty) parameter else leaf.name)
    val isWords = first.forall(cell => Try(new BigDecimal(cell)).isFailure)
    val misfits = first.zipWithIndex.exists { case (cell, at) =>
      val element = leaves(at.min(leaves.size - 1)).element
      (at < leaves.size || leaves.head.name.isEmpty) && !isMissing(cell) &&
        Try(put(cell, new Column("", element, None, new BlockStrings))).isFailure
    }
    isWords && (misfits || wanted.exists(Source.find(first, _).nonEmpty))
  }

  val names: IndexedSeq[String] = if (hasNames) first else first.indices.map(at => (at + 1).toString)

  override protected def lineWord = "line"

  def scan(columns: IndexedSeq[Int]): Scan =
    Scan(files.inputRDD, splits, new LineReader(separator, first.size, Option.when(hasNames)(first), columns.toArray))
}

private final class LineReader(separator: Char, width: Int, header: Option[Seq[String]], positions: Array[Int]) extends Reader {
  def read(split: Split, rows: Iterator[Any], columns: IndexedSeq[Column]): Either[BadRow, (Long, Long)] = {
    val (splitter, targets) = (new Splitter(separator), columns.toArray)
    val startsWithText = !positions.indices.exists(at => positions(at) == 0 && !targets(at).isText)
    val markedWidth = Option.when(startsWithText)((splitter, width))
    var awaitsHeader = split.isFirst && header.nonEmpty
    var count, lines = 0L
    var at = -1
    try {
      for (row <- rows) {
        val line = Text.line(row.asInstanceOf[InternalRow])
        lines += 1
        at = -1
        if (Text.holdsValues(line, markedWidth.filter(_ => !awaitsHeader))) {
          val cells = splitter(line)
          if (cells.length < width || cells.length > width && cells.drop(width).exists(_.nonEmpty))
            throw new BadValue(s"it has ${cells.length} values, but the first line has $width")
          if (awaitsHeader && !header.contains(cells.take(width).toSeq)) throw new BadValue("the header differs from the first file's")
          if (!awaitsHeader) {
            at = 0
            while (at < positions.length) {
              Text.put(cells(positions(at)), targets(at))
              at += 1
            }
            count += 1
          }
          awaitsHeader = false
        }
      }
      Right((count, lines))
    } catch { case bad: BadValue => Left(BadRow(lines, if (at < 0) "" else s"column ${positions(at) + 1}", bad.getMessage)) }
  }
}

/** A space stands for any run of blanks. */
private final class Splitter(separator: Char) {
  private[this] val opening = s"(^|[$separator]) *\"".r
  private[this] val parser = {
    val settings = new CsvParserSettings
    settings.getFormat.setDelimiter(separator)
    settings.setCommentProcessingEnabled(false)
    settings.setMaxCharsPerColumn(-1)
    settings.setMaxColumns(1 << 16)
    settings.setNullValue("")
    settings.setEmptyValue("")
    new CsvParser(settings)
  }

  def apply(line: String): Array[String] = {
    if (separator == ' ') return line.trim.split("\\s+")
    if (line.indexOf('"') >= 0 && line.count(_ == '"') % 2 == 1 && opening.findFirstIn(line).nonEmpty)
      throw new BadValue("a quote is not closed; executors cannot read text that spans lines")
    parser.parseLine(line)
  }
}

private object Text {
  private val Missing = Set("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?")
  private val Truths = Map("true" -> 1L, "t" -> 1L, "yes" -> 1L, "false" -> 0L, "f" -> 0L, "no" -> 0L)

  def line(row: InternalRow): String = row.getUTF8String(0).toString.stripPrefix("\ufeff")

  /** A line that starts with `#` is a comment, unless text may start a row, and the line is one. */
  def holdsValues(line: String, marked: Option[(Splitter, Int)]): Boolean = !line.isBlank && (line.head != '#' ||
    line.startsWith("#N/A") || !line.startsWith("# ") && marked.exists { case (split, width) => split(line).length >= width })

  def isMissing(cell: String): Boolean = cell.length <= 4 && Missing(cell.toLowerCase(Locale.ROOT))

  def put(cell: String, column: Column): Unit = {
    def refuse(why: String) = throw new BadValue("\"" + cell.take(60) + "\" " + why)
    // Java also takes hexadecimal, and a suffix for the type.
    val isNumeric = cell.nonEmpty && (cell.last.isDigit || cell.last == '.') && cell.indexOf('x') < 0 && cell.indexOf('X') < 0
    lazy val word = cell.toLowerCase(Locale.ROOT)
    try {
      if (column.isText) column.putText(UTF8String.fromString(cell))
      else if (isNumeric && column.isFloat) {
        val value = if (column.isSingle) cell.toFloat.toDouble else cell.toDouble
        if (value.isInfinite) refuse(s"is too large for ${column.element}") else column.putFloat(value)
      } else if (isNumeric && column.element == "i32" && cell.length == 10 && cell(4) == '-' && cell(7) == '-')
        column.putInteger(LocalDate.of(cell.take(4).toInt, cell.slice(5, 7).toInt, cell.drop(8).toInt).toEpochDay)
      else if (isNumeric) cell.toLongOption.fold(column.putDecimal(new BigDecimal(cell), cell))(column.putInteger)
      else if (isMissing(cell)) column.putMissing()
      else if (column.isFloat && word.matches("[+-]?inf(inity)?"))
        column.putFloat(if (word.head == '-') Double.NegativeInfinity else Double.PositiveInfinity)
      else if (column.element == "bool") column.putInteger(Truths.getOrElse(word, refuse("is not true, false, 1 or 0")))
      else refuse("is not a number")
    } catch {
      case _: NumberFormatException       => refuse("is not a number")
      case _: java.time.DateTimeException => refuse("is not a date")
    }
  }
}
