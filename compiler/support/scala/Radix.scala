// The routines `sort` and `order`: stable radix sorts of each line of an array, from the lowest digit that varies.
package raddle

object Radix {
  /** A line of fewer keys is one thread's work. */
  private final val Shared = 1 << 16

  /** `spare` is room to work in. */
  def sort(executor: Executor, keys: AnyRef, sorted: AnyRef, spare: AnyRef, isSigned: Boolean,
      lines: Long, width: Long): Unit =
    eachLine(executor, lines, width.toInt) { line =>
      line.sort(Keys.of(keys, isSigned), keys, Array(sorted, spare), null)
    }

  /** `columns` hold unsigned words, and the first counts most. */
  def order(executor: Executor, columns: Array[AnyRef], positions: Array[Long], lines: Long, width: Long): Unit = {
    val cells = (lines * width).toInt
    val ranks = Array.fill(2)(new Array[Int](cells))
    val words = Array.fill[AnyRef](2)(new Array[Long](cells))
    eachLine(executor, lines, width.toInt) { line =>
      val (rank, word) = (ranks(0), words(0).asInstanceOf[Array[Long]])
      line.each(at => rank(at) = at)
      columns.reverseIterator.foreach { column =>
        column match {
          case narrow: Array[Int] => line.each(at => word(at) = Integer.toUnsignedLong(narrow(rank(at))))
          case wide: Array[Long]  => line.each(at => word(at) = wide(rank(at)))
        }
        line.sort(Keys.of(word, isSigned = false), word, words, ranks)
      }
      line.each(at => positions(at) = (rank(at) - line.start).toLong)
    }
  }

  private def eachLine(executor: Executor, lines: Long, width: Int)(work: SortedLine => Unit): Unit =
    if (width == 0) ()
    else if (width >= Shared)
      for (line <- 0 until lines.toInt)
        work(new SortedLine(executor, line * width, width, Math.min(width / Shared, 32)))
    else {
      val batch = Shared / width
      SortedLine.share(executor, ((lines + batch - 1) / batch).toInt) { chunk =>
        for (line <- chunk * batch until Math.min(lines, (chunk + 1L) * batch).toInt)
          work(new SortedLine(executor, line * width, width, 1))
      }
    }
}

/** Cells `start until start + width` of some arrays, in `pieces` that threads share out. */
private final class SortedLine(executor: Executor, val start: Int, width: Int, pieces: Int) {
  private[this] val digitBits = Math.max(4, Math.min(11, 29 - Integer.numberOfLeadingZeros(width)))

  def each(work: Int => Unit): Unit = inPieces { (_, from, until) =>
    var at = from
    while (at < until) {
      work(at)
      at += 1
    }
  }

  /** Leaves the keys of `source` in `rooms(0)`, which it may be. Any `ranks(0)` move too, by way of `ranks(1)`. */
  def sort(keys: Keys[_], source: AnyRef, rooms: Array[AnyRef], ranks: Array[Array[Int]]): Unit = {
    val varying = new Array[Long](pieces)
    inPieces((piece, from, until) => varying(piece) = keys.differences(source, start, from, until))
    val unsorted = Iterator.iterate(varying.reduce(_ | _))(bits => bits & ~((1L << digitBits) - 1 << lowest(bits)))
    val shifts = unsorted.takeWhile(_ != 0).map(lowest).toArray
    var from = source
    // Where the source is neither room, the first pass can choose the one that brings the last pass to `rooms(0)`.
    var to = if (source eq rooms(0)) 1 else (shifts.length + 1) % 2
    for (shift <- shifts) {
      pass(keys, from, rooms(to), if (ranks == null) null else Array(ranks(1 - to), ranks(to)), shift)
      from = rooms(to)
      to = 1 - to
    }
    if (from ne rooms(0)) inPieces { (_, first, until) =>
      System.arraycopy(from, first, rooms(0), first, until - first)
      if (ranks != null) System.arraycopy(ranks(1), first, ranks(0), first, until - first)
    }
  }

  private def pass(keys: Keys[_], source: AnyRef, target: AnyRef, ranks: Array[Array[Int]], shift: Int): Unit = {
    val places = Array.fill(pieces)(new Array[Int](1 << digitBits))
    inPieces((piece, from, until) => keys.count(source, from, until, shift, places(piece)))
    var next = start
    for (digit <- 0 until 1 << digitBits) {
      var piece = 0
      while (piece < pieces) {
        val count = places(piece)(digit)
        places(piece)(digit) = next
        next += count
        piece += 1
      }
    }
    inPieces((piece, from, until) => keys.move(source, target, ranks, from, until, shift, places(piece)))
  }

  private def lowest(bits: Long): Int = java.lang.Long.numberOfTrailingZeros(bits)

  private def inPieces(work: (Int, Int, Int) => Unit): Unit = {
    def border(piece: Int) = start + (width.toLong * piece / pieces).toInt
    if (pieces == 1) work(0, start, start + width)
    else SortedLine.share(executor, pieces)(piece => work(piece, border(piece), border(piece + 1)))
  }
}

private object SortedLine {
  def share(executor: Executor, chunks: Int)(work: Int => Unit): Unit =
    executor.run(chunks.toLong, new Kernel { def rd_chunk(chunk: Long): Unit = work(chunk.toInt) })
}

/** The loops over keys of one type. The Scala compiler makes a copy for each, so that none is boxed. */
private abstract class Keys[@specialized(Boolean, Byte, Int, Long, Float, Double) A] {
  /** Unsigned, and in the order of the keys. */
  def word(key: A): Long

  final def differences(keys: AnyRef, model: Int, from: Int, until: Int): Long =
    differencesOf(keys.asInstanceOf[Array[A]], model, from, until)

  final def count(keys: AnyRef, from: Int, until: Int, shift: Int, counts: Array[Int]): Unit =
    countOf(keys.asInstanceOf[Array[A]], from, until, shift, counts)

  /** `ranks` is null, or an array to read and one to write. */
  final def move(keys: AnyRef, target: AnyRef, ranks: Array[Array[Int]], from: Int, until: Int,
      shift: Int, places: Array[Int]): Unit =
    moveOf(keys.asInstanceOf[Array[A]], target.asInstanceOf[Array[A]], ranks, from, until, shift, places)

  def differencesOf(keys: Array[A], model: Int, from: Int, until: Int): Long = {
    val first = word(keys(model))
    var bits = 0L
    var at = from
    while (at < until) {
      bits |= word(keys(at)) ^ first
      at += 1
    }
    bits
  }

  def countOf(keys: Array[A], from: Int, until: Int, shift: Int, counts: Array[Int]): Unit = {
    var at = from
    while (at < until) {
      counts((word(keys(at)) >>> shift).toInt & counts.length - 1) += 1
      at += 1
    }
  }

  def moveOf(keys: Array[A], target: Array[A], ranks: Array[Array[Int]], from: Int, until: Int,
      shift: Int, places: Array[Int]): Unit = {
    var at = from
    while (at < until) {
      val key = keys(at)
      val digit = (word(key) >>> shift).toInt & places.length - 1
      val place = places(digit)
      places(digit) = place + 1
      target(place) = key
      if (ranks != null) ranks(1)(place) = ranks(0)(at)
      at += 1
    }
  }
}

private object Keys {
  /** Adding 0 makes the two zeros one. Taking the count of negative NaNs from a float's word puts those last too. */
  def of(keys: AnyRef, isSigned: Boolean): Keys[_] = keys match {
    case _: Array[Boolean] => new Keys[Boolean] { def word(key: Boolean) = Rd.word(key) }
    case _: Array[Byte]    => new Keys[Byte] { def word(key: Byte) = key & 0xffL }
    case _: Array[Int] =>
      val flip = if (isSigned) Int.MinValue else 0
      new Keys[Int] { def word(key: Int) = Rd.word(key ^ flip) }
    case _: Array[Long] =>
      val flip = if (isSigned) Long.MinValue else 0L
      new Keys[Long] { def word(key: Long) = key ^ flip }
    case _: Array[Float] =>
      new Keys[Float] {
        def word(key: Float) = {
          val bits = Rd.bits(key + 0f)
          Rd.word((bits ^ (bits >> 31 | Int.MinValue)) - 0x7fffff)
        }
      }
    case _ =>
      new Keys[Double] {
        def word(key: Double) = {
          val bits = Rd.bits(key + 0.0)
          (bits ^ (bits >> 63 | Long.MinValue)) - 0xfffffffffffffL
        }
      }
  }
}
