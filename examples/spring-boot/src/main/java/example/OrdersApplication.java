package example;

import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.config.TopicConfig;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.config.TopicBuilder;

@SpringBootApplication
public class OrdersApplication {
  static final String ORDERS = "orders";
  static final String LATEST_ORDERS = "latest-order-by-customer";

  public static void main(String[] args) {
    SpringApplication.run(OrdersApplication.class, args).close();
  }

  @Bean
  NewTopic orders() {
    return TopicBuilder.name(ORDERS)
        .partitions(6)
        .replicas(1)
        .config(TopicConfig.SEGMENT_BYTES_CONFIG, String.valueOf(512 * 1024 * 1024))
        .build();
  }

  @Bean
  NewTopic latestOrders() {
    return TopicBuilder.name(LATEST_ORDERS).partitions(3).replicas(1).compact().build();
  }
}
