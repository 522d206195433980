package example;

import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.CommandLineRunner;
import org.springframework.core.annotation.Order;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;

/** Two listeners in one consumer group. The group commits its offsets, so a second run ships only the new orders. */
@Component
@Order(3)
class ShipOrders implements CommandLineRunner {
  private final CountDownLatch unshipped = new CountDownLatch(PlaceOrders.COUNT);

  @KafkaListener(topics = OrdersApplication.ORDERS, groupId = "shipping", concurrency = "2")
  void ship(ConsumerRecord<String, String> order) {
    System.out.printf("shipped %s-%d@%d to %s%n", order.topic(), order.partition(), order.offset(), order.key());
    unshipped.countDown();
  }

  /** Keeps the application running until the listeners are done. */
  @Override
  public void run(String... args) throws InterruptedException {
    unshipped.await();
  }
}
