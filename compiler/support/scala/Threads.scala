package raddle

import java.util.concurrent.atomic.AtomicLong
import java.util.concurrent.{Callable, ExecutionException, ForkJoinPool, FutureTask}
import java.util.function.LongSupplier
import java.util.{ArrayList, Iterator}

/** Runs kernels on `count` threads, of which the caller's is one. */
final class Threads(count: Int) extends Executor {
  private[this] val helpers = Math.min(count - 1, 0x7fff)
  private[this] lazy val pool = new ForkJoinPool(helpers)

  def run(chunks: Long, kernel: Kernel): Iterator[Outcome] = {
    val job = new Job(chunks, kernel)
    val tasks = new ArrayList[FutureTask[Outcome]]
    while (tasks.size < Math.min(helpers.toLong, chunks - 1)) {
      val task = new FutureTask(job)
      tasks.add(task)
      pool.execute(task)
    }
    val outcomes = new ArrayList[Outcome]
    outcomes.add(job.call())
    while (!tasks.isEmpty) {
      val task = tasks.remove(tasks.size - 1)
      // This finishes at once a task that no helper has woken for, and does nothing to one that has begun.
      task.run()
      try outcomes.add(task.get())
      catch { case failure: ExecutionException => throw failure.getCause }
    }
    outcomes.iterator
  }
}

/** Hands out chunks in rising order, so that all those before a fault are run. */
private final class Job(chunks: Long, kernel: Kernel) extends Callable[Outcome] with LongSupplier {
  private[this] val next = new AtomicLong

  def getAsLong: Long = {
    val chunk = next.getAndIncrement()
    if (chunk < chunks) chunk else -1
  }

  def call(): Outcome =
    try kernel.rd_work(this)
    finally next.set(chunks)
}
