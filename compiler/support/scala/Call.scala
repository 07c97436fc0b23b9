// Turns a typed call's arguments into a program's words, and its words into results.
package raddle

import java.lang.reflect.{Array => Reflected}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.{ArrayList, Arrays, HashMap, HashSet}

/** Takes each input in the program's order, runs it, and then gives each leaf of the result in order. */
final class Call(sites: Sites, settings: Settings) {
  /** Some are functions, which wait for the dictionary. */
  private[this] val inputs = new ArrayList[Any]
  private[this] val texts = new HashSet[String]
  /** Each named size, and the argument that first gave it. */
  private[this] val sizes = new HashMap[String, (Int, String)]
  private[this] var dictionary: Dictionary = _
  private[this] var results: Iterator[Any] = _

  def word(bits: Long): Unit = inputs.add(bits)

  def byte(name: String, value: Int): Unit = {
    demand(value >= 0 && value <= 255, s"`$name` is a u8, which cannot be $value")
    word(value.toLong)
  }

  def fixed(name: String, bits: Long, built: Long, text: String): Unit = {
    demand(bits == built, s"the program was built for `$name` = $text")
    word(bits)
  }

  def text(name: String, value: String): Unit = {
    texts.add(present(name, value))
    inputs.add((known: Dictionary) => known.code(value).toLong)
  }

  /** Takes an array or a [[Tensor]]. Each of `expected` is a size, the name of one, or null. */
  def array(name: String, value: AnyRef, expected: Any*): Unit = {
    val (data, shape) = present(name, value) match {
      case tensor: Tensor[_] => (tensor.data, tensor.shape)
      case _                 => (value, Array(Reflected.getLength(value)))
    }
    def shown = s"`$name` has the sizes ${Arrays.toString(shape)}"
    demand(shape.length == expected.length, s"$shown, but needs ${expected.length} axes")
    for (axis <- 0 until shape.length) expected(axis) match {
      case size: Int => demand(shape(axis) == size, s"$shown, but axis $axis must be $size")
      case label: String =>
        val (size, source) = sizes.computeIfAbsent(label, _ => (shape(axis), name))
        demand(shape(axis) == size, s"$shown, but $label is $size in `$source`")
      case _ =>
    }
    data match {
      case strings: Array[String] =>
        strings.foreach(string => texts.add(present(name, string)))
        inputs.add((known: Dictionary) => known.codes(strings))
      case _ => inputs.add(data)
    }
    shape.foreach(size => word(size.toLong))
  }

  def dictionaryBytes(): Unit = derived(_.bytes)

  def dictionaryOffsets(): Unit = derived(_.offsets)

  def present[A <: AnyRef](name: String, value: A): A =
    if (value == null) throw new NullPointerException(s"`$name` is or holds null") else value

  def run(program: Program): Unit = {
    dictionary = new Dictionary(texts)
    val words = new Array[Any](inputs.size)
    for (at <- words.indices) words(at) = inputs.get(at) match {
      case make: Function1[Dictionary, Any] @unchecked => make(dictionary)
      case ready                                       => ready
    }
    val output = sites.output(dictionary.strings, settings.output, settings.warnings)
    try results = program.rd_call(words, settings.executor, output).iterator
    catch { case fault: Fault => throw sites.exception(fault, dictionary.strings) }
  }

  def nextWord(): Long = results.next().asInstanceOf[Long]

  def nextText(): String = dictionary.strings(nextWord().toInt)

  def nextTensor[A <: AnyRef](rank: Int, isText: Boolean): Tensor[A] = {
    val (room, shape) = (results.next().asInstanceOf[AnyRef], Array.fill(rank)(Rd.length(nextWord())))
    // A filter's result may not fill its array.
    val data = if (Reflected.getLength(room) == shape.product) room else Tensor.slice(room, 0, shape.product)
    new Tensor((if (isText) data.asInstanceOf[Array[Int]].map(dictionary.strings(_)) else data).asInstanceOf[A], shape)
  }

  private def derived(make: Dictionary => AnyRef): Unit = {
    inputs.add(make)
    inputs.add((known: Dictionary) => Reflected.getLength(make(known)).toLong)
  }

  private def demand(holds: Boolean, complaint: => String): Unit =
    if (!holds) throw new IllegalArgumentException(complaint)
}

/** A call's strings in the order of their code points. In the program, a `str` is a position among them. */
final class Dictionary(distinct: java.util.Set[String]) {
  val strings: Array[String] = distinct.toArray(new Array[String](0))
  Arrays.sort(strings, (a: String, b: String) => compare(a, b))

  private[this] val positions = new HashMap[String, Integer]
  for (at <- strings.indices) positions.put(strings(at), at)

  def code(string: String): Int = positions.get(string)

  def codes(many: Array[String]): Array[Int] = {
    val found = new Array[Int](many.length)
    Arrays.setAll(found, (at: Int) => code(many(at)))
    found
  }

  lazy val bytes: Array[Byte] = strings.flatMap(_.getBytes(UTF_8))

  lazy val offsets: Array[Long] = strings.scanLeft(0L)(_ + _.getBytes(UTF_8).length)

  /** Java's own order puts what lies beyond U+FFFF before U+E000. */
  private def compare(a: String, b: String): Int = {
    var at = 0
    while (at < a.length && at < b.length && a.charAt(at) == b.charAt(at)) at += 1
    if (at == a.length || at == b.length) a.length - b.length else rank(a.charAt(at)) - rank(b.charAt(at))
  }

  private def rank(unit: Char): Int = if (Character.isSurrogate(unit)) unit + 0x10000 else unit.toInt
}
