// One value written as text. `runtime/data/src/cell.rs` has the rules, and a test holds the two together.
package raddle
package spark

import java.math.BigDecimal
import java.time.format.{DateTimeFormatterBuilder, ResolverStyle}
import java.time.{DateTimeException, LocalDate}
import java.util.Locale

import scala.util.Try

import org.apache.spark.unsafe.types.UTF8String

/** `isDayFirst` is the order in dates such as `03/04/2020`, if the file proves one. */
final case class Cells(hasDecimalCommas: Boolean, isDayFirst: Option[Boolean]) {
  import Cells._

  @transient private[this] lazy val dates = {
    val ordered = isDayFirst.toSeq.flatMap(if (_) Seq("d/M/uuuu", "d-M-uuuu") else Seq("M/d/uuuu", "M-d-uuuu"))
    val pattern = (DateForms ++ ordered).mkString("[", "][", "][ 00:00:00]['T'00:00:00['Z']]")
    new DateTimeFormatterBuilder().parseCaseInsensitive.appendPattern(pattern).toFormatter(Locale.US).withResolverStyle(ResolverStyle.STRICT)
  }

  def put(cell: String, column: Column): Unit = {
    def refuse(why: String) = throw new BadValue("\"" + cell.take(60) + "\" " + why)
    lazy val word = cell.toLowerCase(Locale.ROOT)
    val text = if (hasDecimalCommas) cell.replace(',', '.') else cell
    try {
      if (column.isText) {
        if (cell.indexOf('\ufffd') >= 0) refuse("is not UTF-8, or holds U+FFFD") else column.putText(UTF8String.fromString(cell))
      } else if (column.element == "i32" && cell.length == 10 && cell(4) == '-' && cell(7) == '-' && isDecimal(cell))
        column.putInteger(LocalDate.of(cell.take(4).toInt, cell.slice(5, 7).toInt, cell.drop(8).toInt).toEpochDay)
      else if (if (column.isFloat) isDecimal(text) else text.toLongOption.nonEmpty || Number.matches(text)) {
        if (hasDecimalCommas && cell.contains('.')) refuse("has a point, but other numbers here have decimal commas")
        if (column.isFloat) {
          val value = if (column.isSingle) text.toFloat.toDouble else text.toDouble
          if (value.isInfinite) refuse(s"is too large for ${column.element}") else column.putFloat(value)
        } else text.toLongOption.fold(column.putDecimal(new BigDecimal(text), cell))(column.putInteger)
      } else if (column.isFloat && Special.matches(word))
        column.putFloat(if (word.endsWith("nan")) Double.NaN else if (word.head == '-') Double.NegativeInfinity else Double.PositiveInfinity)
      else if (isMissing(cell)) column.putMissing()
      else if (column.element == "bool") column.putInteger(Truths.getOrElse(word, refuse("is not true, false, 1 or 0")))
      else if (column.element == "i32") column.putInteger(LocalDate.parse(cell, dates).toEpochDay)
      else refuse("is not a number")
    } catch {
      case _: NumberFormatException => refuse("is not a number")
      case _: DateTimeException     => refuse("is not a number, or a date whose order of day and month is known")
    }
  }

  def reads(cell: String, element: String): Boolean = Try(put(cell, new Column("", element, None, new BlockStrings))).isSuccess
}

object Cells {
  val Plain: Cells = Cells(hasDecimalCommas = false, isDayFirst = None)

  private val Missing = Set("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n")
  private val Truths = Map("true" -> 1L, "t" -> 1L, "yes" -> 1L, "false" -> 0L, "f" -> 0L, "no" -> 0L)
  private val Special = "[+-]?(inf|infinity|nan)".r
  private val Number = """[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?""".r
  private val DateForms =
    Seq("uuuu-M-d", "uuuu/M/d", "d.M.uuuu") ++ Seq("MMM", "MMMM").flatMap(month => Seq(s"d $month uuuu", s"d-$month-uuuu", s"$month d, uuuu"))

  def isMissing(cell: String): Boolean = cell.length <= 4 && Missing(cell.toLowerCase(Locale.ROOT))

  /** Java would also take hexadecimal, and a suffix for the type. */
  private def isDecimal(text: String): Boolean =
    text.nonEmpty && (text.last.isDigit || text.last == '.') && text.indexOf('x') < 0 && text.indexOf('X') < 0
}
