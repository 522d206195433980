import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.DeleteRecordsOptions;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The clients of the fault test, which write down all that they do and see: history.ts has the format.
 *
 * The arguments are the brokers, the history's file and a seed. Input on standard input ends the writing. Then every
 * topic is read once more from its start, and the program exits.
 */
public final class Load {
  private static final int PARTITIONS = 3;
  private static final Duration POLL = Duration.ofMillis(200);
  private static final Duration GLANCE = Duration.ofMillis(500);
  private static String servers;
  private static PrintStream history;
  private static volatile boolean isWriting = true;
  private static volatile boolean isReading = true;
  private static volatile Map<TopicPartition, Long> copyUntil;
  /** The offset of each partition's latest acknowledged record. */
  private static final Map<TopicPartition, Long> acknowledged = new ConcurrentHashMap<>();

  interface Work {
    void run() throws Exception;
  }

  interface OffsetQuery {
    Map<TopicPartition, Long> ask(KafkaConsumer<String, String> consumer, List<TopicPartition> partitions);
  }

  public static void main(String[] args) throws Exception {
    servers = args[0];
    history = new PrintStream(new FileOutputStream(args[1]));
    long seed = Long.parseLong(args[2]);
    var writers = List.of(
        start(() -> writePlainly("plain", "a", 25)),
        start(() -> writePlainly("plain", "b", 25)),
        start(() -> writePlainly("trimmed", "d", 50)),
        start(() -> writePlainly("keyed", "k", 50)),
        start(() -> writePlainly("tiered", "r", 50)),
        start(() -> writePlainly("toggled", "g", 50)),
        start(Load::trim),
        start(() -> writeInTransactions("s", new Random(seed))),
        start(() -> writeInTransactions("t", new Random(seed + 1))));
    var copier = start(Load::copy);
    var readers = List.of(start(Load::follow), start(Load::watchEnds), start(Load::watchStarts));

    System.in.read();
    isWriting = false;
    for (var writer : writers) writer.join();
    try (var all = consumer(Map.of("isolation.level", "read_uncommitted")); var committed = consumer(Map.of())) {
      copyUntil = all.endOffsets(partitionsOf("plain"));
      copier.join();
      isReading = false;
      for (var reader : readers) reader.join();
      // Markers are written after a commit is answered, so each end waits for the last stable offset to reach it.
      var partitions = partitionsOf("plain", "atomic", "copies", "trimmed", "keyed", "tiered", "toggled");
      var ends = all.endOffsets(partitions);
      committed.assign(partitions);
      committed.seekToBeginning(partitions);
      while (partitions.stream().anyMatch(partition -> committed.position(partition) < ends.get(partition))) {
        for (var record : committed.poll(POLL)) noteRecord("final", record);
      }
    }
    note("done");
    System.exit(0);
  }

  private static Thread start(Work work) {
    var thread = new Thread(() -> {
      try {
        work.run();
      } catch (Exception error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    });
    thread.start();
    return thread;
  }

  private static void note(Object... words) {
    var line = new StringBuilder();
    for (var word : words) line.append(line.length() == 0 ? "" : " ").append(word);
    history.print(line.toString().replace('\n', ' ') + "\n");
  }

  /** A tombstone has its name in a header. */
  private static void noteRecord(String kind, ConsumerRecord<String, String> record) {
    var value = record.value() != null ? record.value() : new String(record.headers().lastHeader("name").value(), StandardCharsets.UTF_8);
    note(kind, record.topic(), record.partition(), record.offset(), value);
  }

  private static void noteError(String client, Throwable error) {
    while (error.getCause() != null) error = error.getCause();
    note("error", client, error.getClass().getSimpleName(), error.getMessage());
  }

  private static List<TopicPartition> partitionsOf(String... topics) {
    var partitions = new ArrayList<TopicPartition>();
    for (var topic : topics) for (int index = 0; index < PARTITIONS; index++) partitions.add(new TopicPartition(topic, index));
    return partitions;
  }

  /** A client gives up on a silent broker soon, and on a record never. */
  private static Map<String, Object> settings(Map<String, Object> own) {
    var all = new HashMap<String, Object>(Map.of(
        "bootstrap.servers", servers,
        "request.timeout.ms", 3000,
        "socket.connection.setup.timeout.ms", 1000,
        "socket.connection.setup.timeout.max.ms", 2000,
        "reconnect.backoff.max.ms", 300,
        "retry.backoff.max.ms", 300,
        "metadata.max.age.ms", 5000,
        "enable.metrics.push", false));
    all.putAll(own);
    return all;
  }

  private static KafkaProducer<String, String> producer(String transactionalId) {
    var all = settings(Map.of("delivery.timeout.ms", 600_000, "max.block.ms", 600_000, "batch.size", 200));
    if (transactionalId != null) all.putAll(Map.of("transactional.id", transactionalId, "transaction.timeout.ms", 15_000));
    return new KafkaProducer<>(all, new StringSerializer(), new StringSerializer());
  }

  private static KafkaConsumer<String, String> consumer(Map<String, Object> own) {
    var all = settings(Map.of(
        "isolation.level", "read_committed",
        "enable.auto.commit", false,
        "auto.offset.reset", "none",
        "default.api.timeout.ms", 600_000,
        "fetch.max.wait.ms", 200));
    all.putAll(own);
    return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
  }

  private static void send(KafkaProducer<String, String> producer, String topic, String writer, int count, String transaction, Runnable then) {
    int partition = count % PARTITIONS;
    var value = writer + ":" + count;
    var record = topic.equals("keyed") ? keyedRecord(partition, count / PARTITIONS, value) : new ProducerRecord<String, String>(topic, partition, null, value);
    note("send", topic, partition, value, transaction);
    if (record.key() != null) note(record.value() == null ? "tombstone" : "key", value, record.key());
    producer.send(record, (metadata, error) -> {
      if (error == null) {
        note("ack", topic, partition, metadata.offset(), value);
        acknowledged.put(new TopicPartition(topic, partition), metadata.offset());
      } else if (transaction.equals("-")) noteError(writer, error);
      then.run();
    });
  }

  /**
   * Of every four records one stays, one is overwritten, one is deleted and one is a tombstone. A deleted key is never
   * written again, so a value that returns is still there at the end. Every other tombstone is segments behind its value.
   */
  private static ProducerRecord<String, String> keyedRecord(int partition, int index, String value) {
    int turn = index / 4;
    var keys = List.of("kept" + turn, "changed" + turn % 5, "deleted" + turn, "deleted" + (turn - turn % 2 * 12));
    boolean isTombstone = index % 4 == 3;
    var record = new ProducerRecord<>("keyed", partition, keys.get(index % 4), isTombstone ? null : value);
    if (isTombstone) record.headers().add("name", value.getBytes(StandardCharsets.UTF_8));
    return record;
  }

  /** It tries each deletion once, and slowly, since a later one would hide the return of an earlier one's records. */
  private static void trim() throws Exception {
    try (var admin = Admin.create(settings(Map.of()))) {
      for (int turn = 0; isWriting; turn++) {
        Thread.sleep(500);
        var partition = new TopicPartition("trimmed", turn % PARTITIONS);
        long latest = acknowledged.getOrDefault(partition, 0L);
        long offset = Math.max(latest / 2, latest - 60);
        if (offset <= 0) continue;
        note("deleting", "trimmed", partition.partition(), offset);
        try {
          admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offset)), new DeleteRecordsOptions().timeoutMs(2000)).all().get();
          note("deleted", "trimmed", partition.partition(), offset);
        } catch (ExecutionException error) {
          if (!(error.getCause() instanceof RetriableException)) noteError("trimmer", error);
        }
      }
    }
  }

  private static void writePlainly(String topic, String name, int pauseMs) throws Exception {
    var room = new Semaphore(2000);
    try (var producer = producer(null)) {
      for (int count = 0; isWriting; count++) {
        room.acquire();
        send(producer, topic, name, count, "-", room::release);
        Thread.sleep(pauseMs);
      }
    }
  }

  /** After an error it begins again with a new producer, as an application would. That settles what the old one left. */
  private static void writeInTransactions(String name, Random random) throws Exception {
    for (int count = 0; ; ) {
      var producer = producer(name);
      try {
        producer.initTransactions();
        while (isWriting) {
          var transaction = name + "/" + count;
          producer.beginTransaction();
          for (int left = 1 + random.nextInt(5); left > 0; left--) send(producer, "atomic", name, count++, transaction, () -> {});
          // Or an abort would drop the records before they are sent.
          producer.flush();
          Thread.sleep(random.nextInt(150));
          if (random.nextInt(3) == 0) {
            producer.abortTransaction();
            note("aborted", transaction);
          } else {
            note("committing", transaction);
            producer.commitTransaction();
            note("committed", transaction);
          }
        }
        return;
      } catch (KafkaException | IllegalStateException error) {
        noteError(name, error);
        Thread.sleep(100);
      } finally {
        producer.close(Duration.ZERO);
      }
    }
  }

  /** A member of a group copies `plain` to `copies`, and commits its offsets in the same transactions. */
  private static void copy() throws Exception {
    while (true) {
      var producer = producer("copier");
      var consumer = consumer(Map.of(
          "group.id", "copier",
          "group.instance.id", "only",
          "auto.offset.reset", "earliest",
          "heartbeat.interval.ms", 500));
      try {
        producer.initTransactions();
        consumer.subscribe(List.of("plain"));
        while (!hasCopiedAll(consumer)) {
          var records = consumer.poll(POLL);
          if (records.isEmpty()) continue;
          var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
          producer.beginTransaction();
          for (var record : records) {
            producer.send(new ProducerRecord<>("copies", record.partition(), null, record.value()));
            offsets.put(new TopicPartition("plain", record.partition()), new OffsetAndMetadata(record.offset() + 1));
          }
          producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
          producer.commitTransaction();
          note("copied", records.count());
          Thread.sleep(100);
        }
        return;
      } catch (KafkaException | IllegalStateException error) {
        noteError("copier", error);
        Thread.sleep(100);
      } finally {
        producer.close(Duration.ZERO);
        consumer.close(Duration.ZERO);
      }
    }
  }

  private static boolean hasCopiedAll(KafkaConsumer<String, String> consumer) {
    var ends = copyUntil;
    if (ends == null || !consumer.assignment().containsAll(ends.keySet())) return false;
    return ends.keySet().stream().allMatch(partition -> consumer.position(partition) >= ends.get(partition));
  }

  /** It ends at the first error, since a consumer that is told of a truncation has read what is gone. */
  private static void follow() {
    try (var consumer = consumer(Map.of())) {
      var partitions = partitionsOf("plain", "atomic", "copies", "tiered");
      consumer.assign(partitions);
      for (var partition : partitions) consumer.seek(partition, 0);
      while (isReading) {
        for (var record : consumer.poll(POLL)) noteRecord("read", record);
      }
    } catch (KafkaException error) {
      noteError("reader", error);
    }
  }

  private static void watchEnds() throws Exception {
    watch("end", partitionsOf("plain"), (consumer, one) -> consumer.endOffsets(one, GLANCE));
  }

  private static void watchStarts() throws Exception {
    watch("start", partitionsOf("trimmed", "tiered", "toggled"), (consumer, one) -> consumer.beginningOffsets(one, GLANCE));
  }

  private static void watch(String kind, List<TopicPartition> partitions, OffsetQuery query) throws Exception {
    try (var consumer = consumer(Map.of("isolation.level", "read_uncommitted"))) {
      // A consumer keeps the leader epochs of what it is assigned, and so never turns back to an earlier leader.
      consumer.assign(partitions);
      for (int turn = 0; isReading; turn++) {
        var partition = partitions.get(turn % partitions.size());
        try {
          note(kind, partition.topic(), partition.partition(), query.ask(consumer, List.of(partition)).get(partition));
        } catch (RetriableException unanswered) {
          // The partition has no leader just now.
        }
        Thread.sleep(40);
      }
    }
  }
}
