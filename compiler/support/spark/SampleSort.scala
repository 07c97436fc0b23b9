// A stable sort across blocks. A sample of the keys sets the borders, and each block sorts what it is sent.
package raddle
package spark

import java.lang.Long.compareUnsigned

import scala.runtime.ScalaRunTime.array_apply

object SampleSort {
  private final val SamplesPerBlock = 64

  /** The positions that sort vectors of unsigned words, of which the first counts most. */
  def order(columns: Seq[Dense]): Array[Int] = {
    val (positions, narrow) = (orderOfLines(columns, new Threads(1)).longs, new Array[Int](columns.head.rows))
    java.util.Arrays.setAll(narrow, (at: Int) => positions(at).toInt)
    narrow
  }

  private def orderOfLines(keys: Seq[Dense], threads: Executor): Dense = {
    val (model, positions) = (keys.head, new Array[Long](keys.head.size.toInt))
    Radix.order(threads, keys.map(_.cells).toArray, positions, model.shape.init.product, model.shape.last)
    model.copy(cells = positions)
  }

  /** Sorts each line along the last axis. */
  private def ofLines(keys: Seq[Dense], sort: Plan.Sort, threads: Executor = new Threads(1)): Dense =
    if (sort.givesOrder) orderOfLines(keys, threads)
    else {
      val (shape, Seq(sorted, spare)) = (keys.head.shape, Seq.fill(2)(keys.head.blank(keys.head.shape.head)))
      Radix.sort(threads, keys.head.cells, sorted.cells, spare.cells, !sort.isUnsigned, shape.init.product, shape.last)
      sorted
    }

  /** Unsigned words that order as the vector's elements do. */
  private def words(keys: Dense, sort: Plan.Sort): Dense = if (sort.givesOrder) Dense.tabulate(keys.rows)(keys.word) else {
    val kind = Keys.of(keys.cells, !sort.isUnsigned).asInstanceOf[Keys[Any]]
    Dense.tabulate(keys.rows)(at => kind.word(array_apply(keys.cells, at)))
  }

  def run(cluster: Cluster, threads: Executor, keys: Seq[Data], sort: Plan.Sort): Data = {
    val (rows, bytes) = (keys.head.rows, keys.map(_.model.bytes).sum)
    if (rows == 0) return new Held(ofLines(keys.map(_.model.blank(0)), sort))
    if (keys.forall(_.isInstanceOf[Held]) && bytes <= cluster.blockBytes) return new Held(ofLines(keys.map(_.model), sort, threads))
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
    val ranked = order(sample.map(words(_, sort)))
    val chosen = Array.tabulate(count - 1)(block => ranked(((block + 1L) * ranked.length / count).toInt))
    val splitters = sample.map(column => words(column.pick(chosen), sort).longs).toArray

    val parcels = cluster.stage(count, feeds: _*) { (block, given) =>
      val columns = numbered(block, given)
      val keys = columns.map(words(_, sort).longs).toArray
      val owners = Dense.tabulate(columns.head.rows) { row =>
        firstWhere(count - 1) { splitter =>
          var column = 0
          while (column < width && keys(column)(row) == splitters(column)(splitter)) column += 1
          compareUnsigned(keys(column)(row), splitters(column)(splitter)) < 0
        }.toLong
      }
      Block(Exchange.deal(owners, if (sort.givesOrder) columns else columns.init))
    }
    val models = sample.map(_.blank(0)).take(if (sort.givesOrder) width + 1 else width)
    cluster.stage(count, Exchange.deliver(parcels, count)) { (_, given) =>
      val arrived = Exchange.received(given.head)
      val columns = models.zipWithIndex.map { case (model, at) => Dense.concat(arrived.map(_.arrays(at)), model) }
      Block(Seq(if (sort.givesOrder) columns.last.pick(order(columns.init)) else ofLines(columns, sort)))
    }
  }
}
