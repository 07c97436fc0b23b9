// Calls a program for the `raddle` command. The driver's `jvm.rs` is the other end, and describes the messages.
package raddle

import java.io.{EOFException, FileDescriptor, FileInputStream, FileOutputStream}
import java.nio.{ByteBuffer, ByteOrder}

object Server {
  private final val Call = 0
  private final val Done = 0
  private final val Printed = 1
  private final val Faulted = 2
  private final val ArrayTooLarge = 3
  private final val OutOfMemory = 4

  private[raddle] val wire = new Wire
  private[raddle] val output = new Output {
    def write(line: Line): Unit = send(Printed, line.site, line.words, line.count)
    def flush(): Unit = wire.flush()
  }

  /** Takes the name of the program's class, and the number of threads. */
  def main(arguments: Array[String]): Unit = {
    new Watch().start()
    val program = Class.forName(arguments(0)).getConstructor()
    val threads = new Threads(Integer.parseInt(arguments(1)))
    val inputs = new Array[Any](wire.read().toInt)
    var results: Array[Any] = null
    if (answer(for (word <- 0 until inputs.length) inputs(word) = readInput()))
      while (true) answer {
        if (wire.read() == Call) {
          results = null
          results = program.newInstance().asInstanceOf[Program].rd_call(inputs, threads, output)
        } else sendResults(results)
      }
  }

  /** Replies with what came of `work`, and says whether it succeeded. */
  private[raddle] def answer(work: => Unit): Boolean = {
    var succeeded = false
    try {
      work
      send(Done, 0, null, 0)
      succeeded = true
    } catch {
      case fault: Fault        => send(Faulted, fault.site, fault.values.toArray, fault.values.length)
      case large: TooLarge     => send(ArrayTooLarge, 0, Array(large.length), 1)
      case _: OutOfMemoryError => send(OutOfMemory, 0, Array(Runtime.getRuntime.maxMemory), 1)
      case _: EOFException     => System.exit(0)
    }
    wire.flush()
    succeeded
  }

  private[raddle] def readInput(): Any = {
    val kind = wire.read().toChar
    val word = wire.read()
    if (kind == 'W') return word
    val length = Rd.length(word)
    val array = kind match {
      case 'Z' => new Array[Boolean](length)
      case 'B' => new Array[Byte](length)
      case 'I' => new Array[Int](length)
      case 'J' => new Array[Long](length)
      case 'F' => new Array[Float](length)
      case 'D' => new Array[Double](length)
    }
    wire.read(array, length)
    array
  }

  private[raddle] def sendResults(results: Array[Any]): Unit = {
    var word = 0
    while (word < results.length) {
      val rank = wire.read().toInt
      var length = 1L
      var axis = 1
      while (axis <= rank) {
        val size = results(word + axis).asInstanceOf[Long]
        wire.write(size)
        length *= size
        axis += 1
      }
      if (rank == 0) wire.write(results(word).asInstanceOf[Long]) else wire.write(results(word), length.toInt)
      word += 1 + rank
    }
  }

  private def send(message: Int, site: Int, words: Array[Long], count: Int): Unit = {
    wire.write(message.toLong)
    wire.write(site.toLong)
    wire.write(count.toLong)
    wire.write(words, count)
  }
}

/** Ends the JVM if the process that started it is killed during a call. */
private final class Watch extends Thread {
  private[this] val parent = ProcessHandle.current.parent
  setDaemon(true)

  override def run(): Unit = {
    while (ProcessHandle.current.parent == parent) Thread.sleep(1000)
    Runtime.getRuntime.halt(1)
  }
}

/** Words and primitive arrays on standard input and output, in little-endian order. */
private final class Wire {
  private[this] val input = new FileInputStream(FileDescriptor.in).getChannel
  private[this] val output = new FileOutputStream(FileDescriptor.out).getChannel
  private[this] val received = newBuffer().limit(0)
  private[this] val unsent = newBuffer()

  def read(): Long = {
    receive(8)
    received.getLong()
  }

  def write(word: Long): Unit = {
    if (unsent.remaining < 8) flush()
    unsent.putLong(word)
  }

  def read(elements: Any, length: Int): Unit = {
    var at = 0
    while (at < length) {
      receive(width(elements))
      val count = Math.min(length - at, received.remaining / width(elements))
      elements match {
        case array: Array[Boolean] =>
          for (i <- 0 until count) array(at + i) = received.get(received.position() + i) != 0
        case array: Array[Byte]    => received.slice().get(array, at, count)
        case array: Array[Int]     => received.asIntBuffer.get(array, at, count)
        case array: Array[Long]    => received.asLongBuffer.get(array, at, count)
        case array: Array[Float]   => received.asFloatBuffer.get(array, at, count)
        case array: Array[Double]  => received.asDoubleBuffer.get(array, at, count)
      }
      received.position(received.position() + count * width(elements))
      at += count
    }
  }

  def write(elements: Any, length: Int): Unit = {
    var at = 0
    while (at < length) {
      if (unsent.remaining < 8) flush()
      val count = Math.min(length - at, unsent.remaining / width(elements))
      elements match {
        case array: Array[Boolean] =>
          for (i <- 0 until count) unsent.put(unsent.position() + i, Rd.word(array(at + i)).toByte)
        case array: Array[Byte]    => unsent.slice().put(array, at, count)
        case array: Array[Int]     => unsent.asIntBuffer.put(array, at, count)
        case array: Array[Long]    => unsent.asLongBuffer.put(array, at, count)
        case array: Array[Float]   => unsent.asFloatBuffer.put(array, at, count)
        case array: Array[Double]  => unsent.asDoubleBuffer.put(array, at, count)
      }
      unsent.position(unsent.position() + count * width(elements))
      at += count
    }
  }

  def flush(): Unit = {
    unsent.flip()
    while (unsent.hasRemaining) output.write(unsent)
    unsent.clear()
  }

  private def receive(bytes: Int): Unit = while (received.remaining < bytes) {
    flush()
    if (input.read(received.compact()) < 0) throw new EOFException
    received.flip()
  }

  private def width(elements: Any): Int = elements match {
    case _: Array[Boolean] | _: Array[Byte] => 1
    case _: Array[Int] | _: Array[Float]    => 4
    case _                                  => 8
  }

  private def newBuffer() = ByteBuffer.allocateDirect(1 << 16).order(ByteOrder.LITTLE_ENDIAN)
}
