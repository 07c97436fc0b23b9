// Runs stages, and moves arrays between the driver and the executors. No choice here depends on how many those are.
package raddle
package spark

import scala.collection.mutable

import org.apache.spark.rdd.RDD
import org.apache.spark.storage.StorageLevel
import org.apache.spark.{NarrowDependency, SparkContext, SparkEnv, TaskContext}

/** What a job gave the driver from each block, and the blocks themselves. */
final class Batch(val summaries: IndexedSeq[Block], val blocks: RDD[Block]) {
  def spread(slot: Int): Spread = {
    val parts = summaries.map(_.array(slot))
    val borders = Borders.ofCounts(parts.map(_.shape.head))
    // A block with no rows may not know their shape.
    val model = parts.maxBy(_.rows).outline
    new Spread(blocks, slot, borders, model.copy(shape = borders.starts.last +: model.shape.tail))
  }
}

final class Cluster(val context: SparkContext) {
  import Cluster._

  private[this] val settings = context.getConf

  /** Of a block that Raddle cuts, and of a split of a file. */
  val blockBytes: Long = settings.getSizeAsBytes("spark.raddle.blockBytes", "32m").max(1)

  /** Up to this, an array is broadcast whole where only some rows are read. */
  val smallBytes: Long = settings.getSizeAsBytes("spark.raddle.smallBytes", "16m")

  private[this] val mostBlocks = settings.getInt("spark.raddle.maxBlocks", 100000).max(1)

  /** Collecting holds the pieces as bytes, then as arrays, and then the whole. */
  private[this] val driverBytes = {
    val results = settings.getSizeAsBytes("spark.driver.maxResultSize", "1g")
    (Runtime.getRuntime.maxMemory / 4).min(if (results > 0) results / 10 * 9 else Long.MaxValue)
  }

  private[this] val cached = mutable.Set.empty[RDD[Block]]

  /** The executor that made each block of an RDD that is cached. */
  private[this] val homes = mutable.Map.empty[RDD[_], IndexedSeq[String]]

  /** What stays cached though no running program holds it. */
  var pinned: Seq[Data] = Nil

  def stage(count: Int, feeds: Feed*)(task: (Int, Seq[Any]) => Block): Stage = new Stage(context, count, feeds)(task)

  /** Runs one job. The values that the executors keep come back as outlines. */
  def run(stage: Stage, isKept: Int => Boolean, caches: Boolean = true): Batch = {
    if (caches) cache(stage)
    val groups = Option.unless(caches)(groupsOf(stage)).flatten.getOrElse(stage.partitions.indices.map(Seq(_)))
    val summaries = context.runJob(new Grouped(stage, groups), new Summarise(isKept), groups.indices).toIndexedSeq
    if (caches) homes(stage) = summaries.map(_._1)
    new Batch(groups.flatten.zip(summaries.flatMap(_._2)).sortBy(_._1).map(_._2), stage)
  }

  /** A task takes milliseconds, so each core gets one, for blocks that are cached beside it. They stay apart in it. */
  private def groupsOf(stage: Stage): Option[IndexedSeq[Seq[Int]]] = stage.dependencies.headOption.collect {
    case leader: NarrowDependency[_] if homes.contains(leader.rdd) =>
      val byHome = stage.partitions.indices.groupBy(leader.getParents(_).headOption.map(homes(leader.rdd)))
      val cores = (context.defaultParallelism + byHome.size - 1) / byHome.size
      byHome.values.flatMap(own => Borders.even(own.size, cores.min(own.size)).spans.map { case (from, until) =>
        own.slice(from.toInt, until.toInt)
      }).toIndexedSeq
  }

  /** A long lineage is cut by a checkpoint. With no folder for one, a second executor keeps a copy of each block. */
  def cache(stage: Stage): Stage = {
    val (isDeep, hasFolder) = (stage.depth > MostDepth, context.getCheckpointDir.nonEmpty)
    cached += stage.persist(if (isDeep && !hasFolder) StorageLevel.MEMORY_AND_DISK_2 else StorageLevel.MEMORY_AND_DISK)
    if (isDeep && hasFolder) stage.checkpoint() else if (isDeep) stage.localCheckpoint()
    stage
  }

  /** Drops all from the executors' caches but what these values use. */
  def keepOnly(values: Iterable[Any]): Unit = {
    val used = (values ++ pinned).flatMap { case data: Data => data.caches; case _ => Nil }.toSet
    for (blocks <- cached.toSeq if !used(blocks)) {
      cached -= blocks
      homes -= blocks
      // Nothing else holds a local checkpoint. Spark drops it when no lineage needs it.
      if (!blocks.isCheckpointed || blocks.getCheckpointFile.nonEmpty) blocks.unpersist()
    }
  }

  /** Even blocks for rows that hold so many bytes in all, and at least `least` of them. */
  def cut(rows: Long, bytes: Double, least: Double = 1): Borders =
    Borders.even(rows, Math.ceil((bytes / blockBytes).max(least)).min(rows.min(mostBlocks).toDouble).max(1).toInt)

  def fits(bytes: Long): Boolean = bytes <= driverBytes

  def requireRoom(bytes: Long, refuse: (Long, Long) => Throwable): Unit =
    if (!fits(bytes)) throw refuse((bytes + 999999) / 1000000, driverBytes / 1000000)

  /** Brings the arrays among `values` to the driver, or refuses before it moves any. `refuse` takes megabytes. */
  def collect(values: Seq[Any], refuse: (Long, Long) => Throwable): Seq[Any] = {
    val spread = values.collect { case array: Spread => array }.distinct
    requireRoom(spread.map(_.model.bytes).sum, refuse)
    for ((blocks, arrays) <- spread.filter(_.held.isEmpty).groupBy(_.blocks)) {
      val slots = arrays.map(_.slot).toSet
      val parts = run(stage(blocks.getNumPartitions, new Feed.Own(blocks))(OwnValues), !slots(_), caches = false).summaries
      arrays.foreach(array => array.held = Some(new Held(Dense.concat(parts.map(_.array(array.slot)), array.model))))
    }
    values.map { case array: Spread => array.held.get; case other => other }
  }

  /** The rows with these numbers, which ascend. */
  def pick(array: Spread, numbers: Dense): Dense = Exchange.byOwner(numbers, array.borders) match {
    case Seq() => array.model.blank(0)
    case asked =>
      val spans = asked.map { case (block, _) => (array.borders.start(block), array.borders.end(block)) }
      val picks = stage(asked.size, new Feed.Window(array, spans), new Feed.Each(asked.map(_._2))) { (_, given) =>
        Block(Seq(given(0).asInstanceOf[Dense].pick(given(1).asInstanceOf[Array[Int]])))
      }
      Dense.concat(run(picks, _ => false, caches = false).summaries.map(_.array(0)))
  }

  /** A scalar, or all of an array that is on the driver. */
  def whole(value: Any): Feed = value match {
    case array: Held if array.model.bytes <= InlineBytes => new Feed.Same(array.model)
    case array: Held =>
      if (array.broadcast.isEmpty) array.broadcast = Some(context.broadcast(array.model))
      new Feed.Shared(array.broadcast.toVector)
    case word => new Feed.Same(word)
  }

  /** The rows of each block, as far as the array has them. */
  def rows(array: Data, borders: Borders): Feed = {
    val clipped = Borders(borders.starts.map(_.min(array.rows)))
    array match {
      case spread: Spread                               => new Feed.Window(spread, clipped.spans)
      case held: Held if held.model.bytes <= smallBytes => new Feed.Sliced(whole(held), clipped.spans)
      case held: Held =>
        if (!held.spread.exists(old => old.borders == clipped && cached(old.blocks))) {
          val copies = clipped.spans.map { case (from, until) => context.broadcast(held.model.slice(from, until)) }
          val blocks = cache(stage(clipped.count, new Feed.Shared(copies))((_, given) => Block(given)))
          held.spread = Some(new Spread(blocks, 0, clipped, held.model.outline))
        }
        new Feed.Window(held.spread.get, clipped.spans)
    }
  }

  /** The same for one of several arrays. One that goes with the largest again is moved beside it, once. */
  def rowsAmong(array: Data, all: Seq[Data], borders: Borders): Feed = array match {
    case follower: Spread if !leaderOf(all).exists(_.blocks == follower.blocks) =>
      val clipped = Borders(borders.starts.map(_.min(array.rows)))
      if (!follower.followed.contains(clipped)) follower.beside = None
      else if (!follower.beside.exists(copy => cached(copy.blocks))) {
        val blocks = cache(stage(clipped.count, rows(follower, borders))((_, given) => Block(given)))
        follower.beside = Some(new Spread(blocks, 0, clipped, follower.model))
      }
      follower.followed = Some(clipped)
      rows(follower.beside.getOrElse(follower), borders)
    case _ => rows(array, borders)
  }

  private def leaderOf(arrays: Seq[Data]) = arrays.collect { case array: Spread => array }.maxByOption(_.model.bytes)

  /** The blocks for a pass over `rows` rows of these arrays: those of the largest that is spread, as far as it goes. */
  def bordersFor(rows: Long, arrays: Seq[Data], bytes: Double, least: Double = 1): Borders = {
    val own = leaderOf(arrays).fold(Vector(0L))(_.borders.starts.map(_.min(rows)).toVector)
    val share = (rows - own.last).toDouble / rows
    Borders((own ++ cut(rows - own.last, bytes * share, least * share).starts.map(_ + own.last)).distinct)
  }
}

private object Cluster {
  final val MostDepth = 32

  /** A smaller array travels with the tasks' code, which Spark broadcasts anyway. */
  final val InlineBytes = 64 << 10

  val OwnValues: (Int, Seq[Any]) => Block = (_, given) => Block(given.head.asInstanceOf[Seq[Any]])

  /** Also gives the executor's name. Not a closure, which Spark would take milliseconds to clean for each job. */
  final class Summarise(isKept: Int => Boolean)
      extends ((TaskContext, Iterator[Block]) => (String, Seq[Block]))
      with Serializable {
    def apply(context: TaskContext, blocks: Iterator[Block]): (String, Seq[Block]) =
      SparkEnv.get.executorId -> blocks.map { block =>
        block.copy(values = block.values.zipWithIndex.map {
          case (array: Dense, slot) if isKept(slot) => array.outline
          case (value, _)                           => value
        })
      }.toVector
  }
}
