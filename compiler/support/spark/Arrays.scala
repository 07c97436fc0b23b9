// Arrays in one JVM, and arrays of a running program, which are on the driver or spread over the executors.
package raddle
package spark

import java.lang.reflect.{Array => Reflection}

import org.apache.spark.broadcast.Broadcast
import org.apache.spark.rdd.RDD

/** `cells` is a primitive array in row-major order. It is null where nothing will read it. */
final case class Dense(cells: AnyRef, shape: Seq[Long]) {
  def rows: Int = shape.head.toInt
  def rowCells: Long = shape.tail.product
  def size: Long = shape.product
  def bytes: Long = size * cellBytes
  def longs: Array[Long] = cells.asInstanceOf[Array[Long]]
  def flat: Dense = Dense(cells, Vector(size))

  /** As a [[Program]] takes it. */
  def words: Seq[Any] = cells +: shape

  def cellBytes: Int = cells match {
    case _: Array[Boolean] | _: Array[Byte] => 1
    case _: Array[Int] | _: Array[Float]    => 4
    case _                                  => 8
  }

  /** The type and the shape, with no cells. */
  def outline: Dense = Dense(blank(0).cells, shape)

  /** So many rows like these, of zeros. */
  def blank(rows: Long): Dense = Dense(
    if (cells == null) null else Reflection.newInstance(cells.getClass.getComponentType, Rd.length(Rd.times(rows, rowCells))),
    rows +: shape.tail
  )

  def slice(from: Long, until: Long): Dense = if (until - from == rows) this else {
    val part = blank(until - from)
    if (until > from) System.arraycopy(cells, (from * rowCells).toInt, part.cells, 0, part.size.toInt)
    part
  }

  def pick(positions: Array[Int]): Dense = {
    val (picked, width) = (blank(positions.length), rowCells.toInt)
    var at = 0
    while (at < positions.length) {
      val from = positions(at)
      cells match {
        case array: Array[Long] if width == 1   => picked.cells.asInstanceOf[Array[Long]](at) = array(from)
        case array: Array[Int] if width == 1    => picked.cells.asInstanceOf[Array[Int]](at) = array(from)
        case array: Array[Double] if width == 1 => picked.cells.asInstanceOf[Array[Double]](at) = array(from)
        case array: Array[Float] if width == 1  => picked.cells.asInstanceOf[Array[Float]](at) = array(from)
        case _                                  => System.arraycopy(cells, from * width, picked.cells, at * width, width)
      }
      at += 1
    }
    picked
  }

  def position(indices: Seq[Long]): Int =
    indices.zip(shape).foldLeft(0L) { case (outer, (index, size)) => outer * size + index }.toInt

  def updated(indices: Seq[Long], word: Long): Dense = {
    val changed = blank(shape.head)
    System.arraycopy(cells, 0, changed.cells, 0, size.toInt)
    System.arraycopy(vectorOf(Array(word), 1).cells, 0, changed.cells, position(indices), 1)
    changed
  }

  /** A vector of this type, from the first `count` of some scalars' words. */
  def vectorOf(words: Array[Long], count: Int): Dense = {
    val vector = flat.blank(count.toLong)
    vector.cells match {
      case array: Array[Long]    => System.arraycopy(words, 0, array, 0, count)
      case array: Array[Double]  => for (at <- array.indices) array(at) = Rd.fromBits(words(at))
      case array: Array[Float]   => for (at <- array.indices) array(at) = Rd.fromBits(words(at).toInt)
      case array: Array[Int]     => for (at <- array.indices) array(at) = words(at).toInt
      case array: Array[Byte]    => for (at <- array.indices) array(at) = words(at).toByte
      case array: Array[Boolean] => for (at <- array.indices) array(at) = words(at) != 0
    }
    vector
  }

  /** A cell's bytes, as a scalar has them. */
  def word(at: Int): Long = cells match {
    case array: Array[Long]    => array(at)
    case array: Array[Int]     => Rd.word(array(at))
    case array: Array[Double]  => Rd.word(array(at))
    case array: Array[Float]   => Rd.word(array(at))
    case array: Array[Byte]    => array(at) & 0xffL
    case array: Array[Boolean] => Rd.word(array(at))
  }
}

object Dense {
  def vector(cells: AnyRef): Dense = Dense(cells, Vector(Reflection.getLength(cells).toLong))

  /** The next value among the words of a [[Program]]: an array, or for rank 0 a `Long`. */
  def fromWords(words: Iterator[Any], rank: Int): Any = {
    val first = words.next()
    if (rank == 0) first else Dense(first.asInstanceOf[AnyRef], Vector.fill(rank)(words.next().asInstanceOf[Long]))
  }

  /** How a piece takes a count. */
  def count(rows: Long): Dense = Dense(Array.emptyBooleanArray, Vector(rows, 0L))

  val Nothing: Dense = Dense(null, Vector(0L))

  /** `model` gives the type and the row's shape where there are no parts. */
  def concat(parts: Seq[Dense], model: Dense = Nothing): Dense = parts.filter(_.rows > 0) match {
    case Seq()     => parts.headOption.getOrElse(model).blank(0)
    case Seq(only) => only
    case filled =>
      val whole = filled.head.blank(filled.map(_.shape.head).sum)
      filled.foldLeft(0) { (at, part) =>
        System.arraycopy(part.cells, 0, whole.cells, at, part.size.toInt)
        at + part.size.toInt
      }
      whole
  }

  def tabulate(count: Int)(word: java.util.function.IntToLongFunction): Dense = {
    val words = new Array[Long](count)
    java.util.Arrays.setAll(words, word)
    vector(words)
  }
}

/** Where each block of an axis starts, and then where the last ends. Blocks may be empty. */
final case class Borders(starts: IndexedSeq[Long]) {
  def count: Int = starts.size - 1
  def start(block: Int): Long = starts(block)
  def end(block: Int): Long = starts(block + 1)
  def spans: IndexedSeq[(Long, Long)] = starts.zip(starts.tail)

  def blockOf(row: Long): Int = firstWhere(count)(end(_) > row)

  /** The blocks that hold some of these rows. */
  def overlapping(from: Long, until: Long): Seq[Int] =
    if (from >= until) Nil else (blockOf(from) to blockOf(until - 1).min(count - 1)).filter(at => start(at) < end(at))
}

object Borders {
  def ofCounts(counts: Seq[Long]): Borders = Borders(counts.scanLeft(0L)(_ + _).toIndexedSeq)

  def even(rows: Long, blocks: Int): Borders =
    Borders((0 to blocks).map(block => rows / blocks * block + (rows % blocks).min(block.toLong)))
}

/** The first of `0 until count` that passes a test, or else `count`. All after it pass too. */
object firstWhere {
  def apply(count: Int)(passes: java.util.function.IntPredicate): Int = {
    var low = 0
    var high = count
    while (low < high) {
      val middle = (low + high) >>> 1
      if (passes.test(middle)) high = middle else low = middle + 1
    }
    low
  }
}

sealed trait Data {
  /** Gives the type and the shape. */
  def model: Dense

  /** The cached RDDs that it uses. */
  def caches: Iterable[RDD[Block]]

  final def rows: Long = model.shape.head
}

/** On the driver. It remembers the copies that the executors have. */
final class Held(val model: Dense) extends Data {
  var broadcast: Option[Broadcast[Dense]] = None
  var spread: Option[Spread] = None

  def caches: Iterable[RDD[Block]] = spread.map(_.blocks)
}

/** Each block's rows are its value number `slot`. */
final class Spread(val blocks: RDD[Block], val slot: Int, val borders: Borders, val model: Dense) extends Data {
  var held: Option[Held] = None
  var elementsRead = 0

  /** The blocks of the last pass in which it went with a larger array, and a copy that lies beside those. */
  var followed: Option[Borders] = None
  var beside: Option[Spread] = None

  def caches: Iterable[RDD[Block]] = blocks +: beside.map(_.blocks).toSeq
}
