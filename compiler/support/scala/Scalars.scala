// The scalar operations that Java lacks, or defines otherwise than Raddle does.
package raddle

object Rd {
  /** The JVM keeps back the last few lengths that an `Int` can hold. */
  private final val MaxLength = Int.MaxValue - 8

  def length(cells: Long): Int = if (cells > MaxLength) throw new TooLarge(cells) else cells.toInt

  /** The product of two sizes, or `Long.MaxValue` if that overflows. */
  def times(a: Long, b: Long): Long = if (Math.multiplyHigh(a, b) != 0 || a * b < 0) Long.MaxValue else a * b

  def saturate(x: Long): Int = Math.max(Int.MinValue.toLong, Math.min(x, Int.MaxValue.toLong)).toInt

  def nativeOnly(): Nothing = throw new UnsupportedOperationException("this needs native code")

  def word(x: Boolean): Long = if (x) 1 else 0
  def word(x: Int): Long = Integer.toUnsignedLong(x)
  def word(x: Float): Long = word(bits(x))
  def word(x: Double): Long = bits(x)

  def bits(x: Float): Int = java.lang.Float.floatToRawIntBits(x)
  def bits(x: Double): Long = java.lang.Double.doubleToRawLongBits(x)
  def fromBits(x: Int): Float = java.lang.Float.intBitsToFloat(x)
  def fromBits(x: Long): Double = java.lang.Double.longBitsToDouble(x)

  def popcount(x: Int): Int = Integer.bitCount(x)
  def popcount(x: Long): Long = java.lang.Long.bitCount(x).toLong

  // A NaN wins, and so does the second of two zeros.
  def min(a: Float, b: Float): Float = if (a < b || a != a) a else b
  def max(a: Float, b: Float): Float = if (a > b || a != a) a else b
  def min(a: Double, b: Double): Double = if (a < b || a != a) a else b
  def max(a: Double, b: Double): Double = if (a > b || a != a) a else b

  // A zero divisor has been reported already, or else the result is not used.
  def floordiv(a: Int, b: Int): Int = if (b == 0) 0 else Math.floorDiv(a, b)
  def floordiv(a: Long, b: Long): Long = if (b == 0) 0 else Math.floorDiv(a, b)
  def mod(a: Int, b: Int): Int = if (b == 0) 0 else Math.floorMod(a, b)
  def mod(a: Long, b: Long): Long = if (b == 0) 0 else Math.floorMod(a, b)

  def rsqrt(x: Double): Double = 1 / Math.sqrt(x)

  /** Java gives NaN for `pow(1, NaN)` and `pow(-1, Infinity)`, where IEEE 754 gives 1. */
  def pow(x: Double, y: Double): Double =
    if (x == 1 || x == -1 && Math.abs(y) == Double.PositiveInfinity) 1 else Math.pow(x, y)

  /** Exact for powers of two. */
  def log2(x: Double): Double =
    if (x > 0 && x < 1e-300) log2(Math.scalb(x, 128)) - 128
    else {
      val exponent = Math.getExponent(Math.min(Math.abs(x), 1e308) * 1.4)
      exponent + Math.log(Math.scalb(x, -exponent)) * 1.4426950408889634
    }

  def erf(x: Double): Double = {
    val a = Math.min(Math.abs(x), 6)
    if (a < 1) x + x * polynomial(ErfBelowOne, x * x)
    else Math.copySign(1 - Math.exp(-a * a) * polynomial(ScaledErfc, 1 / (1 + a) - 0.375), x)
  }

  // Minimax fits, the constant term first.
  private[this] val ErfBelowOne = Array(
    0.12837916709551256, -0.3761263890318334, 0.11283791670936523, -0.026866170641863446, 0.0052239775957593606,
    -0.0008548325430422909, 0.00012055278667813509, -1.4924427306726554e-05, 1.6443644008555464e-06,
    -1.6179892195799028e-07, 1.3598155367085033e-08, -7.571888250545197e-10
  )
  private[this] val ScaledErfc = Array(
    0.2962874773692113, 1.0009190580015996, 0.45077401351122315, -0.42985190740101736, -0.15296643230112106,
    0.5265530917924944, -0.3063071722313082, -0.3756438841378205, 0.950702322362587, -0.7421215371457148,
    -0.5329412242355295, 2.304022501469117, -2.960633893817296, 0.2804251262547537, 4.142680929793244
  )

  private def polynomial(coefficients: Array[Double], x: Double): Double = {
    var sum = 0.0
    var power = coefficients.length
    while (power > 0) {
      power -= 1
      sum = sum * x + coefficients(power)
    }
    sum
  }
}

/** A `u32` is an `Int` with the same bits, and a `u64` a `Long`. Adding the least value gives them a signed order. */
object Unsigned {
  private final val TwoTo63 = 9223372036854775808.0

  def lt(a: Int, b: Int): Boolean = a + Int.MinValue < b + Int.MinValue
  def lt(a: Long, b: Long): Boolean = a + Long.MinValue < b + Long.MinValue
  def le(a: Int, b: Int): Boolean = !lt(b, a)
  def le(a: Long, b: Long): Boolean = !lt(b, a)

  def min(a: Int, b: Int): Int = if (lt(a, b)) a else b
  def min(a: Long, b: Long): Long = if (lt(a, b)) a else b
  def max(a: Int, b: Int): Int = if (lt(a, b)) b else a
  def max(a: Long, b: Long): Long = if (lt(a, b)) b else a

  def floordiv(a: Int, b: Int): Int = if (b == 0) 0 else Integer.divideUnsigned(a, b)
  def floordiv(a: Long, b: Long): Long = if (b == 0) 0 else java.lang.Long.divideUnsigned(a, b)
  def mod(a: Int, b: Int): Int = if (b == 0) 0 else Integer.remainderUnsigned(a, b)
  def mod(a: Long, b: Long): Long = if (b == 0) 0 else java.lang.Long.remainderUnsigned(a, b)

  // These truncate and saturate, and give 0 for NaN.
  def u8(x: Double): Int = Math.max(0, Math.min(x.toInt, 0xff))
  def u32(x: Double): Int = Math.max(0L, Math.min(x.toLong, 0xffffffffL)).toInt
  def u64(x: Double): Long = if (x >= TwoTo63) (x - TwoTo63).toLong + Long.MinValue else Math.max(0L, x.toLong)

  // Halving keeps the lowest bit, which can decide the rounding.
  def toFloat(x: Long): Float = if (x >= 0) x.toFloat else ((x >>> 1) | (x & 1)).toFloat * 2
  def toDouble(x: Long): Double = if (x >= 0) x.toDouble else ((x >>> 1) | (x & 1)).toDouble * 2
}
