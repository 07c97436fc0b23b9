// Makes a kernel's scratch arrays start on a cache line. Otherwise every vector of 512 bits lies across two.
package raddle

import java.lang.reflect.{Array => Reflected}

import sun.misc.Unsafe

/** Java has no way to ask for this, but a thread's new objects lie end to end, so a filler can move the next one.
  *
  * Addresses are only read. If they mislead, or the collector moves the array, all that is lost is speed.
  */
object Aligned {
  private final val Line = 64
  private final val Tries = 3

  /** Null from Java 24 on, where its use draws a warning, and where it is forbidden. */
  private[this] val unsafe: Unsafe =
    try {
      val field = classOf[Unsafe].getDeclaredField("theUnsafe")
      field.setAccessible(true)
      if (Runtime.version.feature < 24) field.get(null).asInstanceOf[Unsafe] else null
    } catch { case _: Exception | _: LinkageError => null }

  /** The bytes that a reference counts in, or 0 if that is not known. */
  private[this] val unit: Int = if (unsafe == null) 0 else {
    val held = new Array[AnyRef](2)
    held(0) = new Array[Long](0)
    held(1) = new Array[Long](0)
    val step = reference(held, 1) - reference(held, 0)
    if (step > 0) Unsafe.ARRAY_LONG_BASE_OFFSET / step else 0
  }

  def apply[A](kind: Class[A], length: Int): A = {
    val held = new Array[AnyRef](2)
    var tries = 0
    do {
      if (unit > 0) {
        // An empty array's elements start where the next object will.
        held(0) = new Array[Long](0)
        held(1) = new Array[Long]((-(start(held) + 2 * Unsafe.ARRAY_LONG_BASE_OFFSET) & Line - 1) / 8)
      }
      held(0) = Reflected.newInstance(kind.getComponentType, length)
      tries += 1
    } while (unit > 0 && start(held) % Line != 0 && tries < Tries)
    held(0).asInstanceOf[A]
  }

  /** The low bits of the address of the elements of `held(0)`. */
  private def start(held: Array[AnyRef]): Int = reference(held, 0) * unit + Unsafe.ARRAY_LONG_BASE_OFFSET

  private def reference(held: Array[AnyRef], at: Int): Int =
    unsafe.getInt(held, Unsafe.ARRAY_OBJECT_BASE_OFFSET.toLong + at * Unsafe.ARRAY_OBJECT_INDEX_SCALE)
}
