// The vectors that generated code uses. The JIT keeps a vector in a register only if its species is a constant.
package raddle

import jdk.incubator.vector._

object Lanes {
  /** Every vector in this JVM has this width, since the JIT does badly with a mixture. */
  val Bits: Int = Hardware.vectorBits

  val Floats = FloatVector.SPECIES_128.withShape(VectorShape.forBitSize(Bits))
  val Doubles = DoubleVector.SPECIES_128.withShape(Floats.vectorShape)
  val Ints = IntVector.SPECIES_128.withShape(Floats.vectorShape)
  val Longs = LongVector.SPECIES_128.withShape(Floats.vectorShape)
  val Bytes = if (Bits == 512) ByteVector.SPECIES_128 else ByteVector.SPECIES_64

  val FloatClass = Floats.vectorType.asInstanceOf[Class[FloatVector]]
  val DoubleClass = Doubles.vectorType.asInstanceOf[Class[DoubleVector]]
  val IntClass = Ints.vectorType.asInstanceOf[Class[IntVector]]
  val LongClass = Longs.vectorType.asInstanceOf[Class[LongVector]]
  val ByteClass = Bytes.vectorType.asInstanceOf[Class[ByteVector]]

  /** Each lane's number. */
  val IntIota = IntVector.zero(Ints).addIndex(1)
  val LongIota = LongVector.zero(Longs).addIndex(1)

  /** Exchanges the halves of a register. */
  val IntSwap = VectorShuffle.fromOp(Ints, _ ^ Ints.length / 2)
  val FloatSwap = IntSwap.cast(Floats)

  val IntHigh = IntIota.compare(VectorOperators.GE, Ints.length / 2)
  val FloatHigh = IntHigh.cast(Floats)
}
