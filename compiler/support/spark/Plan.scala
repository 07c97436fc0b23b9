// What the compiler generates for Spark: a program's control flow as data, around pieces of compiled code.
package raddle
package spark

abstract class Plan {
  def inputs: Seq[Plan.Input]
  def body: Plan.Body
}

/** Values go by name. A `site` is the check that fails if a step needs more than the driver can hold. */
object Plan {
  final case class Input(name: String, sizes: Seq[Operand])

  sealed trait Operand
  final case class Word(bits: Long) extends Operand
  final case class Named(name: String) extends Operand
  final case class Size(array: String, axis: Int) extends Operand

  /** A JVM keeps to one width of vector. This asks for at most `bits`, unless it has chosen already. */
  def vectorBits(bits: Int): Int = {
    System.getProperties.putIfAbsent("raddle.lanes", bits.toString)
    Hardware.vectorBits
  }

  /** A program of its own, the rank of each of its results, and the bits in its vectors or 0. */
  final case class Piece(program: Class[_ <: Program], ranks: Seq[Int], bits: Int) {
    /** Each argument and result is a scalar's `Long` or a [[Dense]]. */
    def apply(arguments: Seq[Any], executor: Executor = new Threads(1), output: Output = null): Seq[Any] = {
      if (bits > 0 && vectorBits(bits) != bits) throw new Refusal(
        s"the program uses vectors of $bits bits, but one of Spark's JVMs has ${Hardware.vectorBits}: set <arch> in Scala.xml",
        isInData = false
      )
      val words = arguments.flatMap { case array: Dense => array.words; case word => Seq(word) }
      val results = program.getConstructor().newInstance().rd_call(words.toArray, executor, output).iterator
      ranks.map(Dense.fromWords(results, _))
    }
  }

  /** A piece with its first arguments. */
  final case class Call(piece: Piece, operands: Seq[Operand])

  final case class Body(steps: Seq[Step], results: Seq[Operand])

  /** No later step needs the arrays that it `forgets`. */
  final case class Step(action: Action, forgets: Seq[String])

  sealed trait Action
  final case class OnDriver(call: Call, results: Seq[String], site: Int) extends Action
  final case class Element(array: String, indices: Seq[Operand], result: String) extends Action
  final case class Update(array: String, indices: Seq[Operand], value: Operand, result: String) extends Action

  /** Gives each line of the keys sorted, or else the positions that sort it. */
  final case class Sort(keys: Seq[String], results: Seq[String], givesOrder: Boolean, isUnsigned: Boolean)
      extends Action

  final case class Branch(condition: Operand, taken: Body, otherwise: Body, results: Seq[String]) extends Action

  /** The body gives whether to stop, then the next state. */
  final case class Repeat(
      count: Operand,
      index: String,
      state: Seq[String],
      initial: Seq[Operand],
      body: Body,
      results: Seq[String]
  ) extends Action

  /** A parallel loop. Unless it `isLong`, its pieces can only run it whole.
    *
    * Each piece takes a block's count and first row, then the operands, then what each earlier round has found.
    * `sparsePass` is for when the buckets are too many for each block to have a copy.
    */
  final case class Loop(
      extent: Operand,
      isLong: Boolean,
      work: Seq[Work],
      operands: Seq[Need],
      rounds: Seq[Round],
      pass: Pass,
      sparsePass: Option[Pass],
      site: Int
  ) extends Action

  /** A term of the operations in one iteration. */
  final case class Work(factor: Double, sizes: Seq[Operand])

  sealed trait Need
  final case class Whole(operand: Operand) extends Need
  final case class Rows(array: String) extends Need

  /** Its piece gives the lists of each fetch, then the block's total for each scan, which has this combiner. */
  final case class Round(piece: Piece, fetches: Seq[Fetch], scans: Seq[Call])

  /** So many `lists` of row numbers, which may repeat or lie outside the array. */
  final case class Fetch(array: String, lists: Int)

  final case class Pass(piece: Piece, outlets: Seq[Outlet])

  /** What becomes of the next `width` results of a block. */
  sealed abstract class Outlet(val width: Int)

  /** The blocks' rows, end to end. */
  final case class Kept(results: Seq[String]) extends Outlet(results.size)

  /** Each block has a partial result. */
  final case class Merged(results: Seq[String], shape: Seq[Operand], combiner: Call) extends Outlet(results.size)

  /** Each block has `lists` of emits. One is a vector of row-major cells, then a vector for each result. */
  final case class Scattered(
      results: Seq[String],
      shape: Seq[Operand],
      base: Option[String],
      lists: Int,
      combiner: Call,
      reduces: Boolean
  ) extends Outlet(lists * (1 + results.size))
}

/** A failure that is no fault of the program's: bad data, or else a cluster that does not work. */
final class Refusal(message: String, val isInData: Boolean = true) extends RuntimeException(message, null, false, false)
