// Delimited text on the executors. Spark splits the files into lines, so no value may span two.
package raddle
package spark

import com.univocity.parsers.common.TextParsingException
import com.univocity.parsers.csv.{CsvParser, CsvParserSettings, UnescapedQuoteHandling}
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.InternalRow

/** `head` is the lines above the rows, and `columns` has the positions of each leaf's cells. The driver's `Survey` has the same. */
final case class Layout(separator: Char, head: Seq[String], width: Int, columns: Seq[IndexedSeq[Int]], cells: Cells)

/** The first file that holds any values decides the layout of all. */
final class TextSource(lines: DataFrame, path: String, parameter: String, leaves: Seq[Leaf])
    extends Source(path, parameter, leaves) {
  private[this] val (files, splits) = Source.filesOf(lines, label)

  /** That file, and enough of its lines to judge by. */
  val (sampled: String, sample: Seq[String]) = {
    def starts(file: String) = splits.iterator.filter(_.file == file).flatMap { split =>
      files.inputRDD.context.runJob(files.inputRDD, (rows: Iterator[InternalRow]) => Text.start(rows.map(Text.line)), Seq(split.partition)).head
    }
    val samples = splits.map(_.file).distinct.iterator.map(file => (file, Text.start(starts(file))))
    samples.find(_._2.exists(Text.holdsValues)).getOrElse(refuse("it holds no rows"))
  }
  if (sample.exists(_.contains('\u0000'))) refuse("it is not UTF-8, which is the only text that executors read")

  /** The `raddle` command sets it by the rules of every target. A built jar has to do without them. */
  var surveyed: Option[Layout] = None
  private[this] lazy val layout = surveyed.getOrElse(plainLayout)

  def names: IndexedSeq[String] = (1 to layout.width).map(_.toString)

  override protected def chooseColumns: Seq[IndexedSeq[Int]] = layout.columns
  override protected def lineWord = "line"

  def scan(columns: IndexedSeq[Int]): Scan = {
    val startsWithText = leaves.zip(layout.columns).forall { case (leaf, own) => leaf.element == "str" || !own.contains(0) }
    Scan(files.inputRDD, splits, new LineReader(layout, startsWithText, columns.toArray))
  }

  /** The first line has the separator, and is the header if it has no number. What could mean more than that is refused. */
  private def plainLayout: Layout = {
    val line = sample.find(Text.holdsValues).get
    val isOneText = leaves.map(leaf => (leaf.element, leaf.rank)) == Seq(("str", 1))
    val separator = "\t;|,".find(line.replaceAll("\"[^\"]*\"", "").contains(_)).getOrElse(if (isOneText) ',' else ' ')
    val all = try new Splitter(separator)(line).toIndexedSeq catch { case bad: BadValue => refuse(bad.getMessage) }
    val first = if (all.last.isEmpty && all.size > leaves.size) all.init else all
    val isNamed = leaves.exists(leaf => Source.find(first, if (leaf.name.isEmpty) parameter else leaf.name).nonEmpty)
    val isHeader = isNamed || leaves.exists(_.element != "str") && first.exists(!Cells.isMissing(_)) &&
      !first.exists(cell => !Cells.isMissing(cell) && Seq("f64", "i32", "bool").exists(Cells.Plain.reads(cell, _)))
    if (!isHeader && (first.head.isEmpty || leaves.size > 1 && sample.head.trim.startsWith("#")))
      refuse("a built jar cannot tell whether it has a header: start it with a line of names, or pass a DataFrame")
    val head = if (isHeader) sample.take(sample.indexOf(line) + 1) else Nil
    Layout(separator, head, first.size, columnsAmong(first, isHeader), Cells.Plain)
  }
}

/** `startsWithText` unless the type has numbers in the first column. */
private final class LineReader(layout: Layout, startsWithText: Boolean, positions: Array[Int]) extends Reader {
  import layout.width

  def read(split: Split, rows: Iterator[Any], columns: IndexedSeq[Column]): Either[BadRow, (Long, Long)] = {
    val (splitter, targets) = (new Splitter(layout.separator), columns.toArray)
    var count, lines = 0L
    var at = -1
    val texts = rows.map { row =>
      lines += 1
      Text.line(row.asInstanceOf[InternalRow])
    }
    try {
      if (split.isFirst && layout.head.nonEmpty) skipHead(texts, splitter)
      for (line <- texts if Text.holdsValues(line) || isRowDespiteMark(line.trim, splitter)) {
        val cells = splitter(line)
        // A row of bare separators is how a spreadsheet saves a blank line.
        if (cells.exists(_.nonEmpty) || cells.length == 1 && width == 1) {
          if (!fits(cells)) throw new BadValue(s"ragged rows: this one has ${cells.length} values, but the first has $width")
          at = 0
          while (at < positions.length) {
            layout.cells.put(cells(positions(at)), targets(at))
            at += 1
          }
          at = -1
          count += 1
        }
      }
      Right((count, lines))
    } catch { case bad: BadValue => Left(BadRow(lines, if (at < 0) "" else s"column ${positions(at) + 1}", bad.getMessage)) }
  }

  private def fits(cells: Array[String]) = cells.length == width || cells.length > width && cells.drop(width).forall(_.isEmpty)

  /** Each file has the first one's header, below no more titles. */
  private def skipHead(lines: Iterator[String], splitter: Splitter): Unit = {
    val header = splitter(layout.head.last)
    var titles = layout.head.init.count(Text.holdsValues)
    lines.exists { line =>
      val isHeader = line == layout.head.last || titles == 0 && Text.holdsValues(line) && splitter(line).sameElements(header)
      if (!isHeader && Text.holdsValues(line)) titles -= 1
      if (titles < 0) throw new BadValue("the header differs from the first file's")
      isHeader
    }
  }

  /** Such as `#N/A,3`, or the text in `#ff0000,3`. */
  private def isRowDespiteMark(line: String, splitter: Splitter): Boolean = Text.ErrorCell.findPrefixOf(line).nonEmpty ||
    startsWithText && line.length > 1 && line(1) != '#' && !line(1).isWhitespace && fits(splitter(line))
}

/** Spark's own CSV parser. A space stands for any run of blanks. */
private final class Splitter(separator: Char) {
  private[this] val opening = s"(^|[$separator]) *\"".r
  private[this] val parser = {
    val settings = new CsvParserSettings
    settings.getFormat.setDelimiter(separator)
    settings.setCommentProcessingEnabled(false)
    settings.setUnescapedQuoteHandling(UnescapedQuoteHandling.RAISE_ERROR)
    settings.trimQuotedValues(true)
    settings.setMaxCharsPerColumn(-1)
    settings.setMaxColumns(1 << 16)
    settings.setNullValue("")
    settings.setEmptyValue("")
    new CsvParser(settings)
  }

  def apply(line: String): Array[String] = {
    if (line.indexOf('"') >= 0 && line.count(_ == '"') % 2 == 1 && opening.findFirstIn(line).nonEmpty)
      throw new BadValue("a quote is not closed; executors cannot read text that spans lines, so convert the file to Parquet")
    try if (separator == ' ') parser.parseLine(line.replace('\t', ' ')).filter(_.nonEmpty) else parser.parseLine(line)
    catch { case _: TextParsingException => throw new BadValue("a quote inside quoted text is not doubled, or there are over 65,536 values") }
  }
}

private object Text {
  private final val SampleLength = 512 << 10

  /** What a spreadsheet could not compute. */
  val ErrorCell = "#(N/A|NV)(?![A-Z/0])|#[A-Z/0]+[!?]".r

  def line(row: InternalRow): String = row.getUTF8String(0).toString.stripPrefix("\ufeff")

  /** Whether it is not blank, and does not start with `#`. */
  def holdsValues(line: String): Boolean = {
    var at = 0
    while (at < line.length && (line.charAt(at) == ' ' || line.charAt(at) == '\t')) at += 1
    at < line.length && line.charAt(at) != '#'
  }

  def start(lines: Iterator[String]): Seq[String] = {
    val taken = Vector.newBuilder[String]
    var length = 0L
    while (length < SampleLength && lines.hasNext) {
      val line = lines.next()
      taken += line
      length += line.length + 1
    }
    taken.result()
  }
}
