// What the callers of a built program see, from Scala and from Java.
package raddle

import java.lang.reflect.{Array => Reflected}
import java.util.Arrays
import java.util.function.Consumer

import scala.annotation.varargs

/** An array of two or more axes. `data` is flat, such as an `Array[Float]`, in row-major order. It is not copied. */
final class Tensor[A <: AnyRef] private[raddle] (val data: A, sizes: Array[Int]) extends Serializable {
  def rank: Int = sizes.length

  def size(axis: Int): Int = sizes(axis)

  def shape: Array[Int] = sizes.clone()

  /** A flat copy of the cells at one position of the first axis. */
  def row(position: Int): A = {
    java.util.Objects.checkIndex(position, sizes(0))
    val width = Reflected.getLength(data) / sizes(0)
    Tensor.slice(data, position * width, width)
  }

  override def toString: String = s"Tensor<${data.getClass.getSimpleName}>${Arrays.toString(sizes)}"
}

object Tensor {
  @varargs def of[A <: AnyRef](data: A, sizes: Int*): Tensor[A] = {
    require(data != null && data.getClass.isArray, "a tensor's data is an array")
    require(sizes.nonEmpty && sizes.forall(_ >= 0), "a tensor has sizes, and none is negative")
    val cells = Reflected.getLength(data)
    require(sizes.map(BigInt(_)).product == cells, s"$cells cells cannot have the sizes ${sizes.mkString(", ")}")
    new Tensor(data, sizes.toArray)
  }

  /** Copies rows of one length into a matrix. */
  def fromRows[A <: AnyRef](rows: Array[A]): Tensor[A] = {
    val element = rows.getClass.getComponentType.getComponentType
    require(element != null, "each row is an array")
    val width = if (rows.length == 0) 0 else Reflected.getLength(rows(0))
    val data = Reflected.newInstance(element, Rd.length(rows.length.toLong * width))
    for (at <- rows.indices) {
      val length = Reflected.getLength(rows(at))
      require(length == width, s"row $at has $length cells, but row 0 has $width")
      System.arraycopy(rows(at), 0, data, at * width, width)
    }
    new Tensor(data.asInstanceOf[A], Array(rows.length, width))
  }

  private[raddle] def slice[A <: AnyRef](data: A, start: Int, length: Int): A = {
    val part = Reflected.newInstance(data.getClass.getComponentType, length)
    System.arraycopy(data, start, part, 0, length)
    part.asInstanceOf[A]
  }
}

/** A check in the program failed. The message is `FILE:LINE: reason`, then a line for each call that led there. */
final class RaddleException(val file: String, val line: Int, val reason: String, callers: String)
    extends RuntimeException(s"$file:$line: $reason$callers")

/** How calls run. Start from `Settings.standard`. Any number of programs and threads may share one, and its threads. */
final class Settings private (val executor: Executor, val output: Consumer[String], val warnings: Consumer[String]) {
  /** The caller's thread is one of them. */
  def withThreads(count: Int): Settings = {
    require(count > 0, "a call needs at least one thread")
    new Settings(new Threads(count), output, warnings)
  }

  /** `lines` gets each printed line, in order and on the caller's thread. */
  def withOutput(lines: Consumer[String]): Settings = new Settings(executor, lines, warnings)

  def withWarnings(lines: Consumer[String]): Settings = new Settings(executor, output, lines)
}

object Settings {
  /** A thread for each processor. Lines go to `System.out`, and warnings to `System.err`. */
  val standard: Settings = new Settings(
    new Threads(Runtime.getRuntime.availableProcessors),
    line => System.out.println(line),
    line => System.err.println("warning: " + line)
  )
}

object Hardware {
  /** The bits in a vector, or 0 if code with vectors cannot run well here. The property `raddle.lanes` lowers it. */
  val vectorBits: Int =
    if (!ModuleLayer.boot.findModule("jdk.incubator.vector").isPresent) 0
    else {
      val most = jdk.incubator.vector.VectorShape.preferredShape.vectorBitSize
      val wanted = Integer.getInteger("raddle.lanes")
      // An x86 processor with no more than 128 bits may lack the fused multiply-add.
      val hasFma = most > 128 || System.getProperty("os.arch") == "aarch64"
      val usable = if (wanted != null) Math.min(most, wanted) else if (hasFma) most else 0
      if (usable < 128) 0 else Math.min(Integer.highestOneBit(usable), 512)
    }
}
