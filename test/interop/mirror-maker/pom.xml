<!-- MirrorMaker 2, for the benchmark and the client tests. It runs on the other jars of its own version of Kafka. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.klamm</groupId>
  <artifactId>mirror-maker</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <mirror.version>4.3.2</mirror.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-mirror</artifactId>
      <version>${mirror.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-mirror-client</artifactId>
      <version>${mirror.version}</version>
    </dependency>
  </dependencies>
</project>
