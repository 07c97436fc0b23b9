// What generated classes extend and use. Members that they inherit start with `rd_`, which no user's name does.
package raddle

import java.lang.ref.WeakReference
import java.lang.reflect.{Array => Reflected}
import java.util.{ArrayList, Arrays}

/** An entry point's control flow. An instance serves one call.
  *
  * Values come and go as words, in the order that `abi.h` gives: a scalar is its bytes in a `Long`, and an array is a
  * primitive array, then a `Long` for each size.
  */
abstract class Program {
  private[this] var inputs: Array[Any] = _
  protected final var rd_executor: Executor = _
  private[this] var output: Output = _
  private[this] val results = new ArrayList[Any]
  /** The long arrays that were released last. The collector may still take them. */
  private[this] val spare = new ArrayList[WeakReference[AnyRef]]

  /** Gives the words of the result, or throws a [[Fault]] or [[TooLarge]]. It does not change the inputs. */
  final def rd_call(inputs: Array[Any], executor: Executor, output: Output): Array[Any] = {
    this.inputs = inputs
    rd_executor = executor
    this.output = output
    rd_main()
    results.toArray.asInstanceOf[Array[Any]]
  }

  protected def rd_main(): Unit

  protected final def rd_word(word: Int): Long = inputs(word).asInstanceOf[Long]

  /** Loops over it count in an `Int`, so it is checked even if its array is empty. */
  protected final def rd_size(word: Int): Long = Rd.length(rd_word(word)).toLong

  protected final def rd_array[A](word: Int): A = inputs(word).asInstanceOf[A]

  /** Its contents are undefined. An array that is used again need not be cleared, and is likely to be in cache. */
  protected final def rd_allocate[A](kind: Class[A], length: Int): A = {
    var at = if (length < Program.LongArray) 0 else spare.size
    while (at > 0) {
      at -= 1
      val array = spare.get(at).get
      if (kind.isInstance(array) && Reflected.getLength(array) == length) {
        spare.remove(at)
        return array.asInstanceOf[A]
      }
    }
    Reflected.newInstance(kind.getComponentType, length).asInstanceOf[A]
  }

  protected final def rd_release(array: AnyRef): Unit = if (Reflected.getLength(array) >= Program.LongArray) {
    if (spare.size == Program.MostSpare) spare.remove(0)
    spare.add(new WeakReference(array))
  }

  protected final def rd_result(word: Int, value: Any): Unit = {
    while (results.size <= word) results.add(null)
    results.set(word, value)
  }

  protected final def rd_print(line: Line): Unit = {
    output.write(line)
    output.flush()
  }

  /** Prints and fails as a sequential run of the kernel's loop would. */
  protected final def rd_parallel(chunks: Long, kernel: Kernel): Unit = {
    val outcomes = rd_executor.run(chunks, kernel)
    val lines = new ArrayList[Line]
    var fault: Fault = null
    while (outcomes.hasNext) {
      val outcome = outcomes.next()
      lines.addAll(outcome.lines)
      if (outcome.fault != null && (fault == null || outcome.fault.order < fault.order)) fault = outcome.fault
    }
    if (!lines.isEmpty) {
      val last = if (fault == null) Long.MaxValue else fault.order
      lines.sort((a, b) => java.lang.Long.compare(a.order, b.order))
      lines.forEach(line => if (line.order <= last) output.write(line))
      output.flush()
    }
    if (fault != null) throw fault
  }
}

private object Program {
  final val LongArray = 4096
  final val MostSpare = 32
}

/** A parallel loop with its arguments. It sees nothing else, and what it prints comes back as a value. */
abstract class Kernel extends Cloneable with Serializable {
  private var rd_outcome: Outcome = _

  def rd_chunk(chunk: Long): Unit

  /** Makes what one thread needs for all its chunks. */
  protected def rd_prepare(): Unit = ()

  protected final def rd_print(line: Line): Unit = rd_outcome.lines.add(line)

  /** Runs the chunks that `next` gives, until one is negative or meets a fault. Threads may call this at once. */
  final def rd_work(next: java.util.function.LongSupplier): Outcome = {
    // A large kernel keeps variables in fields.
    val own = clone().asInstanceOf[Kernel]
    own.rd_outcome = new Outcome
    own.rd_prepare()
    try {
      var chunk = next.getAsLong
      while (chunk >= 0) {
        own.rd_chunk(chunk)
        chunk = next.getAsLong
      }
    } catch { case fault: Fault => own.rd_outcome.fault = fault }
    own.rd_outcome
  }
}

trait Executor {
  /** Runs chunks `0 until chunks` in any order. Those after one that meets a fault may be skipped. */
  def run(chunks: Long, kernel: Kernel): java.util.Iterator[Outcome]
}

/** What some chunks printed, and the fault that stopped them, or null. */
final class Outcome extends Serializable {
  val lines = new ArrayList[Line]
  var fault: Fault = _
}

trait Output {
  def write(line: Line): Unit
  def flush(): Unit
}

/** A failed check, in iteration `order` of a kernel's loop. */
final class Fault(val site: Int, val order: Long, val values: Long*)
    extends RuntimeException("a check failed", null, false, false)

/** `length` is `Long.MaxValue` if the true one is larger still. */
final class TooLarge(val length: Long)
    extends RuntimeException(s"the program needs an array of $length elements, but one on the JVM holds under 2^31")

/** The values of one `print`, in the first `count` of `words`. */
final class Line(val site: Int, val order: Long) extends Serializable {
  var words = new Array[Long](4)
  var count = 0

  def scalar(word: Long): Line = {
    if (count == words.length) words = Arrays.copyOf(words, Rd.length(2L * count))
    words(count) = word
    count += 1
    this
  }

  def array(elements: AnyRef, sizes: Long*): Line = {
    sizes.foreach(scalar)
    for (at <- 0 until sizes.product.toInt) scalar(elements match {
      case array: Array[Boolean] => Rd.word(array(at))
      case array: Array[Byte]    => Rd.word(array(at).toInt)
      case array: Array[Int]     => Rd.word(array(at))
      case array: Array[Long]    => array(at)
      case array: Array[Float]   => Rd.word(array(at))
      case array: Array[Double]  => Rd.word(array(at))
    })
    this
  }
}
