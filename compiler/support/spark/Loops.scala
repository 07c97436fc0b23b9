// Runs one parallel loop of a plan: a job for each round that it needs, and one for its results.
package raddle
package spark

import scala.collection.mutable

import Plan._

final class Loops(caller: Run, loop: Loop) {
  import Loops._
  import caller.{array, bind, cluster, onDriver, value, word}

  private[this] val rows = word(loop.extent)
  private[this] val own = loop.operands.collect { case Rows(name) => array(name) }

  def run(): Unit = blocks().fold(runOnDriver())(runOnExecutors)

  /** None if the loop is small, and all that it runs along is on the driver. */
  private def blocks(): Option[Borders] = {
    val bases = loop.pass.outlets.collect { case outlet: Scattered => outlet.base.map(array) }.flatten
    val fetched = loop.rounds.flatMap(_.fetches).map(fetch => array(fetch.array)).filter(isRemote).distinct
    val made = loop.pass.outlets.collect { case kept: Kept => 8.0 * kept.width }.sum
    val bytes = rows * (made + (own ++ fetched).map(array => array.model.rowCells.toDouble * array.model.cellBytes).sum)
    val work = rows * loop.work.map(term => term.factor * term.sizes.map(word(_).toDouble).product).sum / BlockWork
    val isLarge = bytes > cluster.blockBytes || work > 1 || (own ++ bases).exists(_.isInstanceOf[Spread])
    Option.when(loop.isLong && rows > 0 && isLarge)(cluster.bordersFor(rows, own, bytes, work.min(MostBlocksForWork)))
  }

  /** Whether the executors should fetch its rows, in place of having it all. */
  private def isRemote(array: Data): Boolean = array.isInstanceOf[Spread] && array.model.bytes > cluster.smallBytes

  private def combiner(call: Call) = Combiner(call.piece, onDriver(call.operands.map(value), loop.site))

  private def runOnDriver(): Unit = {
    var arguments = Seq[Any](Dense.count(rows), 0L) ++ onDriver(loop.operands.map {
      case Whole(operand)          => value(operand)
      case Rows(name) if rows == 0 => new Held(array(name).model.blank(0))
      case Rows(name)              => array(name)
    }, loop.site)
    for (round <- loop.rounds) {
      lazy val requests = requestsOf(round, round.piece(arguments, caller.threads), round.fetches.map(fetch => array(fetch.array).rows))
      val fetched = round.fetches.map(fetch => array(fetch.array)).zipWithIndex.flatMap {
        case (spread: Spread, at) if spread.held.isEmpty =>
          cluster.requireRoom(requests(at).rows * spread.model.rowCells * spread.model.cellBytes, caller.refusal(loop.site))
          Seq(cluster.pick(spread, requests(at)), 0L, requests(at))
        case (whole, _) => onDriver(Seq(whole), loop.site) ++ Seq(0L, Consecutive)
      }
      arguments ++= fetched ++ round.scans.map(combiner).flatMap(totalsBefore(_, Nil).head)
    }
    val results = loop.pass.piece(arguments, caller.threads, caller.output)
    for ((outlet, slots) <- slotsOf(loop.pass)) outlet match {
      case Kept(names)                           => bind(names, slots.map(results))
      case Merged(names, Seq(), _)               => bind(names, slots.map(results(_).asInstanceOf[Dense].word(0)))
      case Merged(names, _, _)                   => bind(names, slots.map(results))
      case Scattered(names, shape, base, _, call, _) =>
        val under = onDriver(base.map(array).toSeq, loop.site).headOption.map(_.asInstanceOf[Dense])
        bind(names, combiner(call)(listed(slots.map(results(_).asInstanceOf[Dense]), names.size), shape.map(word), under))
    }
  }

  private def runOnExecutors(borders: Borders): Unit = {
    cluster.collect(loop.operands.collect { case Whole(operand) => value(operand) }, caller.refusal(loop.site))
    val counts = borders.spans.map { case (from, until) => Dense.count(until - from) }
    var feeds = Seq[Feed](new Feed.Each(counts), new Feed.Each(borders.starts)) ++ loop.operands.map {
      case Whole(operand) => whole(value(operand))
      case Rows(name)     => cluster.rowsAmong(array(name), own, borders)
    }
    for (round <- loop.rounds) feeds ++= runRound(round, borders, feeds)

    def cells(outlet: Merged) = outlet.shape.map(word(_).toDouble).product * outlet.width * borders.count
    def isCrowded(outlet: Merged) = outlet.shape.nonEmpty && 8 * cells(outlet) > MergedShare * cluster.smallBytes
    val isSparse = loop.pass.outlets.exists { case outlet: Merged => isCrowded(outlet) && cells(outlet) > rows; case _ => false }
    val pass = loop.sparsePass.filter(_ => isSparse).getOrElse(loop.pass)
    val merged = slotsOf(pass).collect { case (outlet: Merged, slots) if !isCrowded(outlet) => slots }.flatten.toSet
    val batch = job(pass.piece, borders, feeds, !merged(_), caches = merged.size < pass.piece.ranks.size)(identity)

    for ((outlet, slots) <- slotsOf(pass)) outlet match {
      case Kept(names) => bind(names, slots.map(batch.spread))
      case outlet @ Merged(names, shape, call) if isCrowded(outlet) =>
        bind(names, scatter(batch, shape, None, call)(values => Emits.ofPartials(Seq(slots.map(values)), slots.size)))
      case Merged(names, shape, call) =>
        val partials = batch.summaries.map(block => slots.map(block.array))
        val totals = combiner(call)(Emits.ofPartials(partials, names.size), shape.map(word))
        bind(names, if (shape.isEmpty) totals.map(_.word(0)) else totals)
      case Scattered(names, shape, base, _, call, reduces) =>
        val operator = Option.when(reduces)(combiner(call))
        bind(names, scatter(batch, shape, base, call) { values =>
          operator.foldLeft(listed(slots.map(values), names.size))((emits, operator) => operator.shorten(emits))
        })
    }
  }

  private def whole(value: Any): Feed = cluster.whole(cluster.collect(Seq(value), caller.refusal(loop.site)).head)

  /** Gives the arguments that the round adds. It is a job only if it has a scan, or a remote array to fetch from. */
  private def runRound(round: Round, borders: Borders, feeds: Seq[Feed]): Seq[Feed] = {
    val arrays = round.fetches.map(fetch => array(fetch.array))
    val (lengths, fetches) = (arrays.map(array => if (isRemote(array)) array.rows else 0), arrays.size)
    lazy val batch = job(round.piece, borders, feeds, _ < fetches, caches = arrays.exists(isRemote)) { results =>
      val requests = requestsOf(round, results, lengths)
      val spans = requests.map(numbers => if (numbers.rows == 0) (0L, 0L) else (numbers.longs.head, numbers.longs.last + 1))
      requests ++ spans ++ results.drop(round.fetches.map(_.lists).sum)
    }
    val fetched = arrays.zipWithIndex.flatMap {
      case (array: Spread, at) if isRemote(array) =>
        val spans = batch.summaries.map(_.values(fetches + at).asInstanceOf[(Long, Long)])
        val isDense = spans.zip(batch.summaries).forall { case ((from, until), block) => until - from <= 2L * block.array(at).rows }
        if (isDense) Seq(new Feed.Window(array, spans), new Feed.Each(spans.map(_._1)), new Feed.Same(Consecutive))
        else Seq(Exchange.fetch(cluster, array, batch, at), new Feed.Same(0L), new Feed.Own(batch.blocks, Some(at)))
      case (array, _) => Seq(whole(array), new Feed.Same(0L), new Feed.Same(Consecutive))
    }
    val operators = round.scans.map(combiner)
    fetched ++ operators.zip(runs(operators.map(_.components), 2 * fetches)).flatMap { case (operator, slots) =>
      totalsBefore(operator, batch.summaries.init.map(block => slots.map(block.array))).transpose.map(new Feed.Each(_))
    }
  }

  /** Prints and fails as a run of the blocks in order would. */
  private def job(piece: Piece, borders: Borders, feeds: Seq[Feed], isKept: Int => Boolean, caches: Boolean)(
      finish: Seq[Any] => Seq[Any]
  ): Batch = {
    val batch = cluster.run(cluster.stage(borders.count, feeds: _*)(blockTask(piece, finish)), isKept, caches)
    for (block <- batch.summaries) {
      block.lines.foreach(caller.output.write)
      if (block.lines.nonEmpty) caller.output.flush()
      block.failure.foreach { case FailedCheck(site, values) => throw new Fault(site, 0, values: _*) }
    }
    batch
  }

  private def scatter(batch: Batch, sizes: Seq[Operand], base: Option[String], call: Call)(emitsOf: Seq[Dense] => Emits): Seq[Any] = {
    val (shape, operator) = (sizes.map(word), combiner(call))
    if (shape.product > 0) Exchange.scatter(cluster, batch, shape, base.map(array), operator)(emitsOf)
    else operator(Emits.of(Nil, operator.components), shape, base.map(array(_).model.blank(0)))
  }
}

private object Loops {
  /** The operations that repay a task of their own. */
  final val BlockWork = 1e9
  final val MostBlocksForWork = 4096.0

  /** The driver merges partial results of up to so many times the size of a small array. */
  final val MergedShare = 4

  /** In place of the numbers of fetched rows. */
  val Consecutive: Dense = Dense.vector(Array.emptyLongArray)

  def blockTask(piece: Piece, finish: Seq[Any] => Seq[Any]): (Int, Seq[Any]) => Block = (_, arguments) => {
    val lines = mutable.ArrayBuffer.empty[Line]
    val output = new Output {
      def write(line: Line): Unit = lines += line
      def flush(): Unit = ()
    }
    try Block(finish(piece(arguments, output = output)), lines.toVector)
    catch { case fault: Fault => Block(Nil, lines.toVector, Some(FailedCheck(fault.site, fault.values.toVector))) }
  }

  /** Consecutive runs of these lengths. */
  def runs(lengths: Seq[Int], first: Int = 0): Seq[Range] =
    lengths.scanLeft(first)(_ + _).zip(lengths).map { case (start, length) => start until start + length }

  def slotsOf(pass: Pass): Seq[(Outlet, Range)] = pass.outlets.zip(runs(pass.outlets.map(_.width)))

  def listed(vectors: Seq[Dense], components: Int): Emits = Emits.of(vectors.grouped(1 + components).toSeq, components)

  /** For each fetch, the numbers of the rows that it asks for, in an array of this length. */
  def requestsOf(round: Round, results: Seq[Any], lengths: Seq[Long]): Seq[Dense] =
    runs(round.fetches.map(_.lists)).zip(lengths).map { case (slots, length) =>
      Exchange.distinct(Dense.concat(slots.filter(_ => length > 0).map(results(_).asInstanceOf[Dense])), length)
    }

  /** The words of a scan's total before each of these blocks, and after the last. */
  def totalsBefore(operator: Combiner, blocks: Seq[Seq[Dense]]): IndexedSeq[IndexedSeq[Long]] = {
    def combined(partials: Seq[Dense]*) = operator(Emits.ofPartials(partials, operator.components), Seq(1L))
    blocks.scanLeft(combined())(combined(_, _)).map(_.map(_.word(0)).toIndexedSeq).toIndexedSeq
  }
}
