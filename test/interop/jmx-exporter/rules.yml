# Gives Kafka's beans the names that the JMX exporter's example rules, and Strimzi's, give them.
lowercaseOutputName: true
rules:
  - { pattern: 'kafka.coordinator.(\w+)<type=(.+), name=(.+)><>Value', name: kafka_coordinator_$1_$2_$3, type: GAUGE }
  - {
      pattern: "kafka.server<type=(.+), listener=(.+), networkProcessor=(.+)><>(connection-count):",
      name: kafka_server_$1_$4,
      type: GAUGE,
      labels: { listener: $2, networkProcessor: $3 },
    }
  - { pattern: 'kafka.(\w+)<type=(.+), name=(.+)Percent\w*><>MeanRate', name: kafka_$1_$2_$3_percent, type: GAUGE }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+)PerSec\w*, (.+)=(.+), (.+)=(.+)><>Count',
      name: kafka_$1_$2_$3_total,
      type: COUNTER,
      labels: { $4: $5, $6: $7 },
    }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+)PerSec\w*, (.+)=(.+)><>Count',
      name: kafka_$1_$2_$3_total,
      type: COUNTER,
      labels: { $4: $5 },
    }
  - { pattern: 'kafka.(\w+)<type=(.+), name=(.+)PerSec\w*><>Count', name: kafka_$1_$2_$3_total, type: COUNTER }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+), (.+)=(.+), (.+)=(.+)><>Value',
      name: kafka_$1_$2_$3,
      type: GAUGE,
      labels: { $4: $5, $6: $7 },
    }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+), (.+)=(.+)><>Value',
      name: kafka_$1_$2_$3,
      type: GAUGE,
      labels: { $4: $5 },
    }
  - { pattern: 'kafka.(\w+)<type=(.+), name=(.+)><>Value', name: kafka_$1_$2_$3, type: GAUGE }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+), (.+)=(.+)><>Count',
      name: kafka_$1_$2_$3_count,
      type: COUNTER,
      labels: { $4: $5 },
    }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+), (.+)=(.*)><>(\d+)thPercentile',
      name: kafka_$1_$2_$3,
      type: GAUGE,
      labels: { $4: $5, quantile: 0.$6 },
    }
  - { pattern: 'kafka.(\w+)<type=(.+), name=(.+)><>Count', name: kafka_$1_$2_$3_count, type: COUNTER }
  - {
      pattern: 'kafka.(\w+)<type=(.+), name=(.+)><>(\d+)thPercentile',
      name: kafka_$1_$2_$3,
      type: GAUGE,
      labels: { quantile: 0.$4 },
    }
