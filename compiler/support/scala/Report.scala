// The text of failed checks and printed lines, as the `raddle` command would write it.
package raddle

import java.math.{BigDecimal, MathContext, RoundingMode}
import java.util.function.Consumer
import java.util.regex.Matcher

/** A program's checks and `print`s, by number. Each function makes a run of them, so that no method is too long. */
class Sites(checkRuns: Seq[() => Seq[Check]], printRuns: Seq[() => Seq[Print]]) extends Serializable {
  private[this] lazy val checks = checkRuns.flatMap(_()).toIndexedSeq
  private[this] lazy val prints = printRuns.flatMap(_()).toIndexedSeq

  /** `strings` is the call's dictionary. */
  def exception(fault: Fault, strings: Array[String]): RaddleException = {
    val check = checks(fault.site)
    val values =
      check.types.split(' ').iterator.zip(fault.values).map { case (name, word) => Shown.scalar(name, word, strings) }
    val reason = "\\{\\{|\\}\\}|\\{\\}".r.replaceAllIn(
      check.message,
      found => Matcher.quoteReplacement(if (found.matched == "{}") values.next() else found.matched.tail)
    )
    val (file, line) = check.places.headOption.getOrElse(("", 0))
    new RaddleException(file, line, reason, check.places.drop(1).map(at => s"\n  called at ${at._1}:${at._2}").mkString)
  }

  /** For one call, which gives only the first warning from each place. */
  def output(strings: Array[String], lines: Consumer[String], warnings: Consumer[String]): Output = new Output {
    private[this] val warned = new java.util.BitSet

    def write(line: Line): Unit = if (!warned.get(line.site)) {
      val (site, words) = (prints(line.site), line.words.iterator)
      val text = site.arguments.map(_.read(words, strings).text(0, 0)).mkString(" ")
      if (site.warnsAt.isEmpty) lines.accept(text)
      else {
        warned.set(line.site)
        warnings.accept(s"${site.warnsAt}: $text")
      }
    }

    def flush(): Unit = ()
  }
}

/** Each `{}` of the message stands for a value of the next of `types`. Its own place precedes its callers'. */
final class Check(val message: String, val types: String, val places: (String, Int)*)

/** `warnsAt` is `FILE:LINE` for a warning, and empty for output. */
final class Print(val warnsAt: String, val arguments: Form*)

/** The type of a printed value. */
sealed abstract class Form {
  private[raddle] def read(words: Iterator[Long], strings: Array[String]): Shown
}

object Form {
  def leaf(element: String, rank: Int): Form = new Form {
    def read(words: Iterator[Long], strings: Array[String]): Shown = {
      val shape = Array.fill(rank)(words.next())
      val cells = Array.fill(shape.product.toInt)(words.next())
      new Shown(shape, rank, (_, at) => Shown.scalar(element, cells(at.toInt), strings))
    }
  }

  /** A record, or with empty names a tuple, inside tables of `rank` axes in all. */
  def group(rank: Int, fields: (String, Form)*): Form = new Form {
    def read(words: Iterator[Long], strings: Array[String]): Shown = {
      val parts =
        fields.map { case (name, form) => (if (name.isEmpty) "" else name + " = ", form.read(words, strings)) }
      val close = if (parts.length == 1 && parts.head._1.isEmpty) ",)" else ")"
      val shape = parts.map(_._2.shape).find(_.length >= rank).getOrElse(new Array[Long](rank))
      def cell(depth: Int, at: Long) = parts.map(part => part._1 + part._2.text(depth, at)).mkString("(", ", ", close)
      new Shown(shape, rank, cell)
    }
  }
}

/** A value that is a list down to `rank` axes, and from there is what `cell` says for a depth and a position. */
private[raddle] final class Shown(val shape: Array[Long], rank: Int, cell: (Int, Long) => String) {
  def text(depth: Int, position: Long): String =
    if (depth >= rank) cell(depth, position)
    else
      (0L until shape(depth)).iterator.map(at => text(depth + 1, position * shape(depth) + at)).mkString("[", ", ", "]")
}

private[raddle] object Shown {
  def scalar(element: String, word: Long, strings: Array[String]): String = element match {
    case "bool" => (word != 0).toString
    case "i32"  => word.toInt.toString
    case "i64"  => word.toString
    case "f32"  => float(Rd.fromBits(word.toInt).toDouble, java.lang.Float.parseFloat(_).toDouble)
    case "f64"  => float(Rd.fromBits(word), java.lang.Double.parseDouble)
    case "str"  => strings(word.toInt)
    case _      => java.lang.Long.toUnsignedString(word)
  }

  /** The fewest digits that read back exactly, spelled as Python's `repr` spells them. */
  private def float(x: Double, parse: String => Double): String =
    if (x.isNaN) "nan"
    else if (Rd.bits(x) < 0) "-" + float(-x, parse)
    else if (x.isInfinite) "inf"
    else if (x == 0) "0.0"
    else {
      // Above a power of two the gap is wider, so the nearest digits may miss where the next ones up do not.
      val modes = Seq(RoundingMode.HALF_EVEN, RoundingMode.UP)
      val contexts = Iterator.from(1).flatMap(digits => modes.map(new MathContext(digits, _)))
      val short =
        contexts.map(new BigDecimal(x, _)).dropWhile(near => parse(near.toString) != x).next().stripTrailingZeros
      val exponent = short.precision - short.scale - 1
      if (exponent >= -4 && exponent < 16) short.setScale(Math.max(short.scale, 1)).toPlainString
      else short.movePointLeft(exponent).toPlainString + "e%+03d".formatLocal(java.util.Locale.ROOT, exponent)
    }
}
