package example;

import java.time.Duration;
import java.time.Instant;
import org.springframework.boot.CommandLineRunner;
import org.springframework.core.annotation.Order;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;

/** Writes an order for every ten minutes of the last three hours, oldest first. */
@Component
@Order(1)
class PlaceOrders implements CommandLineRunner {
  static final int COUNT = 18;

  private final KafkaTemplate<String, String> kafka;

  PlaceOrders(KafkaTemplate<String, String> kafka) {
    this.kafka = kafka;
  }

  @Override
  public void run(String... args) {
    Instant now = Instant.now();
    for (int minutesAgo = COUNT * 10 - 5; minutesAgo > 0; minutesAgo -= 10) {
      long timestamp = now.minus(Duration.ofMinutes(minutesAgo)).toEpochMilli();
      String customer = "customer-" + minutesAgo % 7;
      String order = "order placed " + minutesAgo + " minutes ago";
      kafka.send(OrdersApplication.ORDERS, null, timestamp, customer, order).join();
      kafka.send(OrdersApplication.LATEST_ORDERS, null, timestamp, customer, order).join();
    }
  }
}
