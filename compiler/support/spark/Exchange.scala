// Moves rows between blocks through Spark's shuffle, in one record for each pair of blocks.
package raddle
package spark

import java.util.Arrays

import org.apache.spark.HashPartitioner
import org.apache.spark.rdd.ShuffledRDD

/** Some arrays for the block `peer`, or once they have arrived, from it. */
final case class Parcel(peer: Int, arrays: Seq[Dense])

/** Emits to the row-major `cells` of a sink, with a vector of terms for each of its components. */
final case class Emits(cells: Dense, terms: Seq[Dense])

object Emits {
  /** Joins lists that each have the cells first. */
  def of(lists: Seq[Seq[Dense]], components: Int): Emits = {
    val vectors = (0 to components).map(at => Dense.concat(lists.map(_(at))))
    Emits(vectors.head, vectors.tail)
  }

  /** Each cell of each partial result, in order. */
  def ofPartials(partials: Seq[Seq[Dense]], components: Int): Emits =
    of(partials.map(parts => Dense.tabulate(parts.head.size.toInt)(_.toLong) +: parts.map(_.flat)), components)
}

/** A sink's operator, with the values that it captures. */
final case class Combiner(piece: Plan.Piece, captured: Seq[Any]) {
  def components: Int = piece.ranks.size

  def apply(emits: Emits, shape: Seq[Long], base: Option[Dense] = None): Seq[Dense] = {
    val arguments = captured ++ Seq(Dense.count(shape.product), emits.cells) ++ emits.terms ++ base.map(_.flat)
    piece(arguments).map(_.asInstanceOf[Dense].copy(shape = shape))
  }

  /** One emit for each cell that has any. */
  def shorten(emits: Emits): Emits = {
    val (cells, distinct) = (emits.cells.longs, Exchange.distinct(emits.cells, Long.MaxValue))
    val places = Dense.tabulate(emits.cells.rows)(at => Arrays.binarySearch(distinct.longs, cells(at)).toLong)
    Emits(distinct, apply(emits.copy(cells = places), distinct.shape))
  }
}

object Exchange {
  /** Each block of `senders` holds parcels. The feed gives each of `count` blocks its own. */
  def deliver(senders: Stage, count: Int): Feed = {
    val posted = senders.mapPartitionsWithIndex { (sender, blocks) =>
      blocks.flatMap(_.values).map { case parcel: Parcel => (parcel.peer, parcel.copy(peer = sender)) }
    }
    new Feed.Delivery(new ShuffledRDD[Int, Parcel, Parcel](posted, new HashPartitioner(count)))
  }

  def received(delivery: Any): Seq[Parcel] = delivery.asInstanceOf[Seq[Parcel]]

  /** A parcel for each block among `owners`, with its rows of each array in their order. */
  def deal(owners: Dense, arrays: Seq[Dense]): Seq[Parcel] = {
    val order = SampleSort.order(Seq(owners))
    Seq.unfold(0) { first =>
      Option.when(first < order.length) {
        val owner = owners.longs(order(first))
        val end = firstWhere(order.length)(at => owners.longs(order(at)) > owner)
        (Parcel(owner.toInt, arrays.map(_.pick(order.slice(first, end)))), end)
      }
    }
  }

  /** Those in `0 until limit`, once each, ascending. */
  def distinct(numbers: Dense, limit: Long): Dense = {
    val sorted = if (numbers.rows == 0) Array.emptyLongArray else Arrays.copyOf(numbers.longs, numbers.rows)
    Arrays.sort(sorted)
    var count = 0
    for (at <- sorted.indices) if (sorted(at) >= 0 && sorted(at) < limit && (count == 0 || sorted(count - 1) != sorted(at))) {
      sorted(count) = sorted(at)
      count += 1
    }
    Dense.vector(Arrays.copyOf(sorted, count))
  }

  /** The blocks that hold some ascending rows, each with their positions in it. */
  def byOwner(numbers: Dense, borders: Borders): IndexedSeq[(Int, Array[Int])] = IndexedSeq.unfold(0) { first =>
    Option.when(first < numbers.rows) {
      val block = borders.blockOf(numbers.longs(first))
      val end = firstWhere(numbers.rows)(numbers.longs(_) >= borders.end(block))
      val positions = new Array[Int](end - first)
      Arrays.setAll(positions, (at: Int) => (numbers.longs(first + at) - borders.start(block)).toInt)
      ((block, positions), end)
    }
  }

  /** A delivery with the rows of `array` that each block of `asking` numbers in its value `slot`. */
  def fetch(cluster: Cluster, array: Spread, asking: Batch, slot: Int): Feed = {
    val (borders, count) = (array.borders, asking.summaries.size)
    val questions = cluster.stage(count, new Feed.Own(asking.blocks)) { (_, given) =>
      val numbers = given.head.asInstanceOf[Seq[Dense]](slot)
      Block(byOwner(numbers, borders).map { case (owner, positions) => Parcel(owner, Seq(Dense.vector(positions))) })
    }
    val answers = cluster.stage(borders.count, new Feed.Window(array, borders.spans), deliver(questions, borders.count)) {
      (_, given) =>
        val rows = given(0).asInstanceOf[Dense]
        Block(received(given(1)).map(asked => asked.copy(arrays = Seq(rows.pick(asked.arrays.head.cells.asInstanceOf[Array[Int]])))))
    }
    new Feed.Joined(deliver(answers, count), array.model)
  }

  /** Makes the emits of every block of `source` at the block that owns their cells. */
  def scatter(cluster: Cluster, source: Batch, shape: Seq[Long], base: Option[Data], combiner: Combiner)(
      emitsOf: Seq[Dense] => Emits
  ): Seq[Spread] = {
    val (rowCells, senders) = (shape.tail.product, source.summaries.size)
    val borders = cluster.bordersFor(shape.head, base.toSeq, 8.0 * shape.product * combiner.components, senders)
    val parcels = cluster.stage(senders, new Feed.Own(source.blocks)) { (_, given) =>
      val emits = emitsOf(given.head.asInstanceOf[Seq[Dense]])
      val owners = Dense.tabulate(emits.cells.rows)(at => borders.blockOf(emits.cells.longs(at) / rowCells).toLong)
      Block(deal(owners, emits.cells +: emits.terms))
    }
    val feeds = deliver(parcels, borders.count) +: base.map(cluster.rows(_, borders)).toSeq
    val settled = cluster.stage(borders.count, feeds: _*) { (block, given) =>
      val (emits, first) = (Emits.of(received(given.head).map(_.arrays), combiner.components), borders.start(block))
      val own = emits.copy(cells = Dense.tabulate(emits.cells.rows)(emits.cells.longs(_) - first * rowCells))
      Block(combiner(own, (borders.end(block) - first) +: shape.tail, given.lift(1).map(_.asInstanceOf[Dense])))
    }
    val batch = cluster.run(settled, _ => true)
    (0 until combiner.components).map(batch.spread)
  }
}
