<!-- Apache Kafka's Connect with its file connectors, and an Avro converter, for docs/guides/connect.md. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>connect</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <kafka.version>4.3.1</kafka.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-runtime</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-file</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
    <dependency>
      <groupId>io.apicurio</groupId>
      <artifactId>apicurio-registry-utils-converter</artifactId>
      <version>2.3.1.Final</version>
      <exclusions>
        <!-- Only Avro is used, and this needs a library that is not in Maven Central. -->
        <exclusion>
          <groupId>io.apicurio</groupId>
          <artifactId>apicurio-registry-serdes-jsonschema-serde</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
