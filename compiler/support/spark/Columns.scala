// Turns Spark's values into primitive arrays of a declared type. A value that the type cannot hold is refused.
package raddle
package spark

import java.math.BigDecimal
import java.util.HashMap

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions.SpecializedGetters
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.sql.execution.vectorized.WritableColumnVector
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarArray}
import org.apache.spark.unsafe.types.UTF8String

final class BadValue(why: String) extends RuntimeException(why, null, false, false)

/** The strings of one block, numbered as they come. */
final class BlockStrings {
  private[this] val codes = new HashMap[UTF8String, Integer]
  val texts = mutable.ArrayBuffer.empty[String]

  def code(text: UTF8String): Int = codes.get(text) match {
    case null =>
      if (!text.isValid) throw new BadValue("the text is not UTF-8")
      codes.put(text.copy(), texts.size)
      texts += text.toString
      texts.size - 1
    case known => known
  }
}

/** One column of one block, as Raddle's type `element`. A column of lists has `width` values in each row. */
final class Column(val name: String, val element: String, val width: Option[Long], strings: BlockStrings) {
  import Column._

  val isText: Boolean = element == "str"
  val isSingle: Boolean = element == "f32"
  val isFloat: Boolean = isSingle || element == "f64"
  var missing = 0L

  private[this] val model = modelOf(element)
  private[this] val least = Ranges.get(element).fold(0L)(_._1)
  private[this] val greatest = Ranges.get(element).fold(-1L)(_._2)
  private[this] val parts = mutable.ArrayBuffer.empty[Dense]
  private[this] val words = new Array[Long](1024)
  private[this] var pending = 0
  private[this] var flushed = 0L

  /** How many rows are complete. */
  def rows: Long = (flushed + pending) / width.getOrElse(1L).max(1)

  def finish(): Dense = {
    flush()
    try Dense.concat(parts.toSeq, model)
    finally parts.clear()
  }

  def putInteger(value: Long): Unit =
    if (isSingle) putWord(Rd.word(value.toFloat))
    else if (isFloat) putWord(Rd.word(value.toDouble))
    else if (least <= value && value <= greatest) putWord(value)
    else refuse(value)

  def putFloat(value: Double): Unit =
    if (isSingle) { if (value.toFloat.isInfinite && !value.isInfinite) refuse(value) else putWord(Rd.word(value.toFloat)) }
    else if (isFloat) putWord(Rd.word(value))
    else if (value.isNaN || value.isInfinite) refuse(value)
    else putDecimal(new BigDecimal(value), value)

  def putDecimal(value: BigDecimal, shown: Any): Unit = if (isFloat) putFloat(value.doubleValue) else {
    val digits = value.stripTrailingZeros
    if (digits.scale > 0 || digits.precision.toLong - digits.scale > 20) refuse(shown)
    val whole = digits.toBigInteger
    if (whole.bitLength < 64) putInteger(whole.longValue)
    else if (element == "u64" && whole.signum > 0 && whole.bitLength == 64) putWord(whole.longValue)
    else refuse(shown)
  }

  def putText(text: UTF8String): Unit = putWord(strings.code(text).toLong)

  def putMissing(): Unit = {
    if (!isFloat && !isText) throw new BadValue(s"a value is missing, which $element cannot hold; a float type reads it as NaN")
    if (isText) putText(UTF8String.EMPTY_UTF8) else putFloat(Double.NaN)
    if (isFloat) missing += 1
  }

  def put(from: SpecializedGetters, at: Int, kind: DataType): Unit = if (from.isNullAt(at)) {
    if (width.nonEmpty && kind.isInstanceOf[ArrayType]) throw new BadValue("the list is missing") else putMissing()
  } else kind match {
    case _: DoubleType                => putFloat(from.getDouble(at))
    case _: FloatType                 => putFloat(from.getFloat(at).toDouble)
    case _: LongType                  => putInteger(from.getLong(at))
    case _: IntegerType | _: DateType => putInteger(from.getInt(at).toLong)
    case _: StringType if isText      => putText(from.getUTF8String(at))
    case _: StringType                => Cells.Plain.put(from.getUTF8String(at).toString.trim, this)
    case _: ShortType                 => putInteger(from.getShort(at).toLong)
    case _: ByteType                  => putInteger(from.getByte(at).toLong)
    case _: BooleanType               => putInteger(Rd.word(from.getBoolean(at)))
    case _: TimestampType | _: TimestampNTZType =>
      if (from.getLong(at) % MicrosPerDay != 0) throw new BadValue("the timestamp has a time of day, so it is not a date")
      putInteger(from.getLong(at) / MicrosPerDay)
    // Both sides of the division are exact, so it rounds once.
    case decimal: DecimalType if isFloat && decimal.precision <= 15 =>
      putFloat(from.getDecimal(at, decimal.precision, decimal.scale).toUnscaledLong / PowersOfTen(decimal.scale))
    case decimal: DecimalType =>
      val value = from.getDecimal(at, decimal.precision, decimal.scale).toJavaBigDecimal
      putDecimal(value, value)
    case ArrayType(inner, _) =>
      val list = from.getArray(at)
      if (list.numElements != width.get) throw new BadValue(s"the list has ${list.numElements} values, but the first has ${width.get}")
      var cell = 0
      while (cell < list.numElements) {
        put(list, cell, inner)
        cell += 1
      }
  }

  /** The first `count` values of a batch. */
  def putAll(vector: ColumnVector, count: Int): Unit = {
    val (values, kind) = (new ColumnarArray(vector, 0, count), vector.dataType)
    (vector, unconverted(values, kind).filter(_ => !vector.hasNull)) match {
      case (_, Some(copy)) =>
        flush()
        append(Dense.vector(copy()))
      case (coded: WritableColumnVector, _) if isText && coded.hasDictionary && !coded.hasNull => putCoded(coded, count)
      case _ =>
        var at = 0
        while (at < count) {
          put(values, at, kind)
          at += 1
        }
    }
  }

  private def unconverted(values: ArrayData, kind: DataType): Option[() => AnyRef] = Some((element, kind)).collect {
    case ("f64", DoubleType)             => () => values.toDoubleArray()
    case ("f32", FloatType)              => () => values.toFloatArray()
    case ("i64", LongType)               => () => values.toLongArray()
    case ("i32", IntegerType | DateType) => () => values.toIntArray()
  }

  /** Looks up each entry of the file's own dictionary once. */
  private def putCoded(vector: WritableColumnVector, count: Int): Unit = {
    val (ids, codes) = (vector.getDictionaryIds, Array.fill(FewStrings)(-1))
    var at = 0
    while (at < count) {
      val id = ids.getDictId(at)
      if (id < FewStrings && codes(id) < 0) codes(id) = strings.code(vector.getUTF8String(at))
      if (id < FewStrings) putWord(codes(id).toLong) else putText(vector.getUTF8String(at))
      at += 1
    }
  }

  private def refuse(value: Any): Nothing = throw new BadValue(s"$element cannot hold $value")

  private def putWord(word: Long): Unit = {
    if (pending == words.length) flush()
    words(pending) = word
    pending += 1
  }

  private def flush(): Unit = if (pending > 0) {
    append(model.vectorOf(words, pending))
    pending = 0
  }

  private def append(part: Dense): Unit = {
    parts += part
    flushed += part.size
  }
}

object Column {
  private final val FewStrings = 256
  private final val MicrosPerDay = 86400000000L
  private val PowersOfTen = Array.iterate(1.0, 16)(_ * 10)

  private val Ranges = Map(
    "bool" -> (0L, 1L),
    "u8" -> (0L, 0xffL),
    "i32" -> (Int.MinValue.toLong, Int.MaxValue.toLong),
    "u32" -> (0L, 0xffffffffL),
    "i64" -> (Long.MinValue, Long.MaxValue),
    "u64" -> (0L, Long.MaxValue)
  )

  def modelOf(element: String): Dense = Dense.vector(element match {
    case "bool"        => Array.emptyBooleanArray
    case "u8"          => Array.emptyByteArray
    case "i64" | "u64" => Array.emptyLongArray
    case "f32"         => Array.emptyFloatArray
    case "f64"         => Array.emptyDoubleArray
    case _             => Array.emptyIntArray
  })

  def canBind(kind: DataType, element: String): Boolean = kind match {
    case _: StringType                          => true
    case _: DateType                            => Ranges.contains(element)
    case _: TimestampType | _: TimestampNTZType => element == "i32"
    case _: NumericType | _: BooleanType        => element != "str"
    case _                                      => false
  }

  /** A matrix of these vectors as its columns. */
  def sideBySide(columns: IndexedSeq[Dense], rows: Long, model: Dense): Dense = {
    val (matrix, width) = (Dense(model.cells, Vector(0L, columns.size.toLong)).blank(rows), columns.size)
    for ((column, first) <- columns.zipWithIndex) (column.cells, matrix.cells) match {
      case (from: Array[Float], to: Array[Float])   => for (row <- from.indices) to(row * width + first) = from(row)
      case (from: Array[Double], to: Array[Double]) => for (row <- from.indices) to(row * width + first) = from(row)
      case (from, to) => for (row <- 0 until column.rows) System.arraycopy(from, row, to, row * width + first, 1)
    }
    matrix
  }
}
