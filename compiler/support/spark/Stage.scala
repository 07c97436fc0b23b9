// The one RDD that plans are made of: a task for each block, and the feeds that give it its arguments.
package raddle
package spark

import java.io.ObjectOutputStream
import java.nio.ByteBuffer

import scala.collection.mutable

import org.apache.spark.broadcast.Broadcast
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.rdd.RDD
import org.apache.spark.{Dependency, NarrowDependency, Partition, SparkContext, SparkEnv, TaskContext}

/** All that one partition holds. What a task prints, and a check that it fails, are values too: it may run again. */
final case class Block(values: Seq[Any], lines: Seq[Line] = Nil, failure: Option[Failure] = None) {
  def array(slot: Int): Dense = values(slot).asInstanceOf[Dense]
}

sealed trait Failure
final case class FailedCheck(site: Int, values: Seq[Long]) extends Failure
final case class BadRow(line: Long, column: String, why: String) extends Failure

/** One argument for each block's task. */
sealed abstract class Feed extends Serializable {
  def parent: Option[RDD[_]] = None

  /** The bytes that it takes from its parent, where that is known. */
  def weight: Long = 0

  /** Partitions of the parent. */
  def needs(block: Int): Seq[Int] = Nil

  /** `open` gives one of those. */
  def get(block: Int, open: Int => Iterator[Any]): Any
}

object Feed {
  final class Same(value: Any) extends Feed {
    def get(block: Int, open: Int => Iterator[Any]): Any = value
  }

  final class Each(values: IndexedSeq[Any]) extends Feed {
    def get(block: Int, open: Int => Iterator[Any]): Any = values(block)
  }

  /** One broadcast for all blocks, or one for each. */
  final class Shared(copies: IndexedSeq[Broadcast[Dense]]) extends Feed {
    def get(block: Int, open: Int => Iterator[Any]): Any = copies(block % copies.size).value
  }

  final class Sliced(whole: Feed, spans: IndexedSeq[(Long, Long)]) extends Feed {
    def get(block: Int, open: Int => Iterator[Any]): Any =
      whole.get(block, open).asInstanceOf[Dense].slice(spans(block)._1, spans(block)._2)
  }

  /** The iterator of one partition of an RDD that reads an input. A query's plan takes milliseconds to deserialise,
    * so it travels as bytes, which only a task that has no cached block opens.
    */
  final class Source(@transient private var rdd: RDD[_], partitions: IndexedSeq[Int]) extends Feed {
    private[this] var bytes: Array[Byte] = _

    override def parent: Option[RDD[_]] = {
      if (rdd == null) rdd = serializer.deserialize[RDD[_]](ByteBuffer.wrap(bytes), Thread.currentThread.getContextClassLoader)
      Some(rdd)
    }

    override def needs(block: Int): Seq[Int] = Seq(partitions(block))
    def get(block: Int, open: Int => Iterator[Any]): Any = open(partitions(block))

    private def serializer = SparkEnv.get.closureSerializer.newInstance()

    private def writeObject(out: ObjectOutputStream): Unit = {
      if (bytes == null) bytes = JavaUtils.bufferToArray(serializer.serialize[RDD[_]](rdd))
      out.defaultWriteObject()
    }
  }

  /** The parcels that a shuffle has brought to the block, in order of sender. */
  final class Delivery(shuffled: RDD[(Int, Parcel)]) extends Feed {
    override def parent: Option[RDD[_]] = Some(shuffled)
    override def needs(block: Int): Seq[Int] = Seq(block)
    def get(block: Int, open: Int => Iterator[Any]): Any =
      open(block).asInstanceOf[Iterator[(Int, Parcel)]].map(_._2).toSeq.sortBy(_.peer)
  }

  /** The rows that a delivery brings, end to end. */
  final class Joined(delivery: Feed, model: Dense) extends Feed {
    override def parent: Option[RDD[_]] = delivery.parent
    override def needs(block: Int): Seq[Int] = delivery.needs(block)
    def get(block: Int, open: Int => Iterator[Any]): Any =
      Dense.concat(Exchange.received(delivery.get(block, open)).map(_.arrays.head), model)
  }

  /** The values of the block with the same number, or one of them. */
  final class Own(blocks: RDD[Block], slot: Option[Int] = None) extends Feed {
    override def parent: Option[RDD[_]] = Some(blocks)
    override def needs(block: Int): Seq[Int] = Seq(block)
    def get(block: Int, open: Int => Iterator[Any]): Any = {
      val values = open(block).next().asInstanceOf[Block].values
      slot.fold[Any](values)(values)
    }
  }

  /** A run of rows for each block. One that is a whole block of the array is not copied. */
  final class Window(array: Spread, spans: IndexedSeq[(Long, Long)]) extends Feed {
    private[this] val blocks = array.blocks
    private[this] val slot = array.slot
    private[this] val borders = array.borders
    private[this] val model = array.model

    override def parent: Option[RDD[_]] = Some(blocks)
    override def weight: Long = model.bytes
    override def needs(block: Int): Seq[Int] = borders.overlapping(spans(block)._1, spans(block)._2)

    def get(block: Int, open: Int => Iterator[Any]): Any = {
      val (from, until) = spans(block)
      val parts = needs(block).map { at =>
        val start = borders.start(at)
        open(at).next().asInstanceOf[Block].array(slot).slice((from - start).max(0), until.min(borders.end(at)) - start)
      }
      Dense.concat(parts, model)
    }
  }
}

final class Stage(@transient private val owner: SparkContext, count: Int, private var feeds: Seq[Feed])(
    private var task: (Int, Seq[Any]) => Block
) extends RDD[Block](owner, Nil) {
  import Stage._

  /** How many stages a lost block may have to run again. */
  var depth: Int = 1 + feeds.flatMap(_.parent).map(depthOf).maxOption.getOrElse(0)

  /** Spark runs a task where its first parent is. */
  override protected def getDependencies: Seq[Dependency[_]] =
    feeds.sortBy(-_.weight).flatMap(_.parent).distinct.map(parent => new Needs(parent, feeds.filter(_.parent.contains(parent))))

  override protected def getPartitions: Array[Partition] = Array.tabulate(count) { block =>
    val parents = feeds.flatMap(feed => feed.parent.toSeq.flatMap(rdd => feed.needs(block).map(at => (rdd.id, at) -> rdd.partitions(at))))
    new Part(block, parents.toMap)
  }

  override def compute(partition: Partition, context: TaskContext): Iterator[Block] = {
    // A block may come from a disk, so the feeds that share it read it once.
    val opened = mutable.Map.empty[(Int, Int), Seq[Any]]
    val arguments = feeds.map { feed =>
      feed.get(partition.index, at => {
        val key = (feed.parent.get.id, at)
        def read() = feed.parent.get.iterator(partition.asInstanceOf[Part].parents(key), context)
        if (feed.isInstanceOf[Feed.Source]) read() else opened.getOrElseUpdate(key, read().toList).iterator
      })
    }
    Iterator(task(partition.index, arguments))
  }

  /** Spark calls this once it has saved the blocks. */
  override protected def clearDependencies(): Unit = {
    super.clearDependencies()
    feeds = Nil
    task = null
    depth = 0
  }
}

/** Each partition is a group of a stage's blocks. */
final class Grouped(stage: Stage, @transient private val groups: IndexedSeq[Seq[Int]]) extends RDD[Block](stage.context, Nil) {
  override protected def getDependencies: Seq[Dependency[_]] = Seq(new Stage.Members(stage, groups))

  override protected def getPartitions: Array[Partition] =
    Array.tabulate(groups.size)(group => new Stage.Group(group, groups(group).map(stage.partitions(_))))

  override def compute(group: Partition, context: TaskContext): Iterator[Block] =
    group.asInstanceOf[Stage.Group].members.iterator.flatMap(stage.iterator(_, context))
}

private object Stage {
  final class Group(val index: Int, val members: Seq[Partition]) extends Partition

  final class Members(stage: Stage, @transient private val groups: IndexedSeq[Seq[Int]]) extends NarrowDependency(stage) {
    def getParents(group: Int): Seq[Int] = groups(group)
  }

  final class Part(val index: Int, val parents: Map[(Int, Int), Partition]) extends Partition

  /** Only the driver asks it anything. */
  final class Needs[T](@transient override val rdd: RDD[T], feeds: Seq[Feed]) extends NarrowDependency[T](null) {
    def getParents(block: Int): Seq[Int] = feeds.flatMap(_.needs(block)).distinct
  }

  def depthOf(rdd: RDD[_]): Int = rdd match {
    case stage: Stage => stage.depth
    case other        => other.dependencies.map(dependency => depthOf(dependency.rdd)).maxOption.getOrElse(0)
  }
}
