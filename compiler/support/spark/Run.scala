// Follows a plan on the driver.
package raddle
package spark

import Plan._

/** One call. Each value is a scalar's `Long` or a [[Data]]. */
final class Run(val cluster: Cluster, val threads: Executor, val output: Output) {
  private[this] var values = Map.empty[String, Any]

  /** The executors go on caching the inputs and the results. */
  def apply(plan: Plan, inputs: Seq[Any]): Seq[Any] = {
    values = plan.inputs.map(_.name).zip(inputs).toMap
    plan.inputs.foreach(checkSizes)
    var results = Seq.empty[Any]
    try results = follow(plan.body)
    finally cluster.keepOnly(inputs ++ results)
    results
  }

  def value(operand: Operand): Any = operand match {
    case Word(bits)       => bits
    case Named(name)      => values(name)
    case Size(name, axis) => array(name).model.shape(axis)
  }

  def word(operand: Operand): Long = value(operand).asInstanceOf[Long]
  def array(name: String): Data = values(name).asInstanceOf[Data]

  def bind(names: Seq[String], results: Seq[Any]): Unit =
    values ++= names.zip(results.map { case dense: Dense => new Held(dense); case other => other })

  def refusal(site: Int): (Long, Long) => Throwable = new Fault(site, 0, _, _)

  /** The values as a piece on the driver takes them. */
  def onDriver(operands: Seq[Any], site: Int): Seq[Any] =
    cluster.collect(operands, refusal(site)).map { case held: Held => held.model; case word => word }

  private def checkSizes(input: Input): Unit = for ((size, axis) <- input.sizes.zipWithIndex) {
    val label = (name: String) => "`" + name.takeWhile(_ != '%') + "`"
    val (actual, wanted) = (array(input.name).model.shape(axis), word(size))
    val source = size match {
      case Size(other, _) => s"${label(other)} has"
      case _              => "the program was compiled for"
    }
    if (actual != wanted) throw new Refusal(s"${label(input.name)} has size $actual on axis $axis, but $source $wanted")
  }

  private def follow(body: Body): Seq[Any] = {
    for (step <- body.steps) {
      act(step.action)
      values --= step.forgets
      cluster.keepOnly(values.values)
    }
    body.results.map(value)
  }

  private def within(body: Body, names: Seq[String], arguments: Seq[Any]): Seq[Any] = {
    val outer = values
    bind(names, arguments)
    try follow(body)
    finally values = outer
  }

  private def act(action: Action): Unit = action match {
    case OnDriver(call, results, site) => bind(results, call.piece(onDriver(call.operands.map(value), site), threads, output))
    case Element(name, indices, result) => bind(Seq(result), Seq(element(array(name), indices.map(word))))
    case Update(name, indices, cell, result) => bind(Seq(result), Seq(updated(array(name), indices.map(word), word(cell))))
    case loop: Loop                     => new Loops(this, loop).run()
    case sort: Sort =>
      val sorted = SampleSort.run(cluster, threads, sort.keys.map(array), sort)
      bind(sort.results, sort.results.map(_ => sorted))
    case Branch(condition, taken, otherwise, results) =>
      bind(results, within(if (word(condition) != 0) taken else otherwise, Nil, Nil))
    case Repeat(count, index, names, initial, body, results) =>
      var (round, state, stops) = (0L, initial.map(value), false)
      while (round < word(count) && !stops) {
        val next = within(body, index +: names, round +: state)
        stops = next.head != 0L
        state = next.tail
        round += 1
      }
      bind(results, state)
  }

  private def updated(array: Data, indices: Seq[Long], word: Long): Any = array match {
    case held: Held => held.model.updated(indices, word)
    case spread: Spread =>
      val (borders, owner) = (spread.borders, spread.borders.blockOf(indices.head))
      val within = (indices.head - borders.start(owner)) +: indices.tail
      val blocks = cluster.stage(borders.count, cluster.rows(spread, borders)) { (block, given) =>
        Block(if (block == owner) Seq(given.head.asInstanceOf[Dense].updated(within, word)) else given)
      }
      cluster.run(blocks, _ => true).spread(0)
  }

  /** A job for each element is slow, so after many, an array that fits comes whole. */
  private def element(array: Data, indices: Seq[Long]): Long = {
    def at(rows: Dense, indices: Seq[Long]) = rows.word(rows.position(indices))
    array match {
      case spread: Spread if spread.held.isEmpty && (spread.elementsRead < 32 || !cluster.fits(spread.model.bytes)) =>
        spread.elementsRead += 1
        at(cluster.pick(spread, Dense.vector(Array(indices.head))), 0L +: indices.tail)
      case _ => at(onDriver(Seq(array), site = 0).head.asInstanceOf[Dense], indices)
    }
  }
}
