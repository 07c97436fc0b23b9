import raddle.shop.{Result, Sales, ShopRunner}
import raddle.{Settings, Tensor}

object Caller extends App {
  val shop = new ShopRunner(Settings.standard.withOutput(line => println(line.take(19))))
  val sales = Sales(item = Array("\ud83c\udf75", "\uff01", "tea"), count = Array[Byte](1, 2, 3), price = Array(1.0, 2.0, 3.0))
  val Result(takings, scaled, picked) = shop.main(sales, Tensor.of(Array(1f, 2f), 1, 2), pick = 2, by = Array(10f, 100f), class_ = 3)
  println(s"${takings.total.toList} ${scaled.data.toList} ${picked._0} ${picked._2}")
}
