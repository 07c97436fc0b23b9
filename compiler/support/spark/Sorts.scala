// Stable sorts: by radix within a block, and by a sample of the keys across blocks.
package raddle
package spark

object Sorts {
  private final val SamplesPerBlock = 64

  /** The positions that sort the first `count` keys. Each is a signed word of each column; the first counts most. */
  def order(columns: Seq[Array[Long]], count: Int): Array[Int] = {
    val bits = if (count < 4096) 6 else 11
    var (order, nextOrder) = (Array.range(0, count), new Array[Int](count))
    var (words, nextWords) = (new Array[Long](count), new Array[Long](count))
    for (column <- columns.reverse if count > 1) {
      var varying = 0L
      for (at <- 0 until count) {
        words(at) = column(order(at)) ^ Long.MinValue
        varying |= words(at) ^ words(0)
      }
      for (shift <- 0 until 64 by bits if (varying >>> shift & (1 << bits) - 1) != 0) {
        moveByDigit(words, order, nextWords, nextOrder, shift, (1 << bits) - 1)
        val (oldWords, oldOrder) = (words, order)
        words = nextWords
        order = nextOrder
        nextWords = oldWords
        nextOrder = oldOrder
      }
    }
    order
  }

  private def moveByDigit(words: Array[Long], order: Array[Int], toWords: Array[Long], toOrder: Array[Int], shift: Int, mask: Int): Unit = {
    val starts = new Array[Int](mask + 2)
    for (at <- words.indices) starts(((words(at) >>> shift).toInt & mask) + 1) += 1
    for (digit <- 1 to mask) starts(digit) += starts(digit - 1)
    for (at <- words.indices) {
      val digit = (words(at) >>> shift).toInt & mask
      toWords(starts(digit)) = words(at)
      toOrder(starts(digit)) = order(at)
      starts(digit) += 1
    }
  }

  /** Signed words that order as the vector's elements do, with NaN last and the two zeros equal. */
  private def words(keys: Dense, isUnsigned: Boolean): Array[Long] = {
    def ofFloat(key: Double) = if (key != key) Long.MaxValue else if (key < 0) -Rd.bits(-key) else Rd.bits(key + 0.0)
    Dense.tabulate(keys.rows)(keys.cells match {
      case array: Array[Float]               => at => ofFloat(array(at).toDouble)
      case array: Array[Double]              => at => ofFloat(array(at))
      case array: Array[Int] if !isUnsigned  => array(_).toLong
      case array: Array[Long] if isUnsigned  => array(_) ^ Long.MinValue
      case _                                 => keys.word(_)
    }).longs
  }

  private def orderOf(keys: Seq[Dense], sort: Plan.Sort): Array[Int] =
    order(keys.map(words(_, sort.isUnsigned)), keys.head.rows)

  /** Sorts each line along the last axis. */
  private def ofLines(keys: Seq[Dense], sort: Plan.Sort): Dense = {
    val (shape, length) = (keys.head.shape, keys.head.shape.last)
    val lines = (0L until keys.head.size by length.max(1)).map { start =>
      val line = keys.map(_.flat.slice(start, start + length))
      val positions = orderOf(line, sort)
      if (sort.givesOrder) Dense.tabulate(positions.length)(positions(_).toLong) else line.head.pick(positions)
    }
    Dense.concat(lines, if (sort.givesOrder) Dense.vector(Array.emptyLongArray) else keys.head.flat).copy(shape = shape)
  }

  def run(cluster: Cluster, keys: Seq[Data], sort: Plan.Sort): Data = {
    val (rows, bytes) = (keys.head.rows, keys.map(_.model.bytes).sum)
    if (rows == 0) return new Held(ofLines(keys.map(_.model.blank(0)), sort))
    if (keys.forall(_.isInstanceOf[Held]) && bytes <= cluster.blockBytes) return new Held(ofLines(keys.map(_.model), sort))
    val borders = cluster.bordersFor(rows, keys, bytes.toDouble)
    val feeds = keys.map(cluster.rows(_, borders))
    val sorted =
      if (keys.head.model.shape.size == 1) acrossBlocks(cluster, feeds, borders, sort)
      else cluster.stage(borders.count, feeds: _*)((_, given) => Block(Seq(ofLines(given.asInstanceOf[Seq[Dense]], sort))))
    cluster.run(sorted, _ => true).spread(0)
  }

  /** Positions break ties, so equal keys spread over the blocks as evenly as others. */
  private def acrossBlocks(cluster: Cluster, feeds: Seq[Feed], borders: Borders, sort: Plan.Sort): Stage = {
    val (count, width) = (borders.count, feeds.size)
    val stride = (borders.starts.last / count / SamplesPerBlock).max(1)
    val numbered = (block: Int, given: Seq[Any]) => {
      val keys = given.take(width).asInstanceOf[Seq[Dense]]
      keys :+ Dense.tabulate(keys.head.rows)(borders.start(block) + _)
    }
    val sampling = cluster.stage(count, feeds: _*) { (block, given) =>
      val columns = numbered(block, given)
      Block(columns.map(_.pick(Array.range(0, columns.head.rows, stride.min(Int.MaxValue).toInt))))
    }
    val samples = cluster.run(sampling, _ => false, caches = false).summaries
    val sample = (0 to width).map(column => Dense.concat(samples.map(_.array(column))))
    val ranked = orderOf(sample, sort)
    val chosen = Array.tabulate(count - 1)(block => ranked(((block + 1L) * ranked.length / count).toInt))
    val splitters = sample.map(column => words(column.pick(chosen), sort.isUnsigned)).toArray

    val parcels = cluster.stage(count, feeds: _*) { (block, given) =>
      val columns = numbered(block, given)
      val keys = columns.map(words(_, sort.isUnsigned)).toArray
      val owners = Dense.tabulate(columns.head.rows) { row =>
        firstWhere(count - 1) { splitter =>
          var column = 0
          while (column < width && keys(column)(row) == splitters(column)(splitter)) column += 1
          keys(column)(row) < splitters(column)(splitter)
        }.toLong
      }
      Block(Exchange.deal(owners, if (sort.givesOrder) columns else columns.init))
    }
    val models = sample.map(_.blank(0)).take(if (sort.givesOrder) width + 1 else width)
    cluster.stage(count, Exchange.deliver(parcels, count)) { (_, given) =>
      val arrived = Exchange.received(given.head)
      val columns = models.zipWithIndex.map { case (model, at) => Dense.concat(arrived.map(_.arrays(at)), model) }
      Block(Seq(columns.last.pick(orderOf(columns.take(width), sort))))
    }
  }
}
