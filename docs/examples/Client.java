import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** One decision over Kafka: ask for an arm, then report that it was shown and clicked. */
public class Client {
    public static void main(String[] args) throws Exception {
        var brokers = System.getenv().getOrDefault("BROKERS", "127.0.0.1:9092");
        var prefix = System.getenv().getOrDefault("PREFIX", "upperhand");
        Map<String, Object> cluster = Map.of("bootstrap.servers", brokers);
        var id = UUID.randomUUID().toString();
        var decision = "{\"experiment\": \"banner\", \"id\": \"%s\"}".formatted(id);

        try (var producer = new KafkaProducer<>(cluster, new StringSerializer(), new StringSerializer());
             var consumer = new KafkaConsumer<>(cluster, new StringDeserializer(), new StringDeserializer())) {
            // Find the end of the selections before asking, so that the answer cannot be missed.
            var partitions = consumer.partitionsFor(prefix + ".selections").stream()
                    .map(p -> new TopicPartition(p.topic(), p.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.endOffsets(partitions).forEach(consumer::seek);

            producer.send(new ProducerRecord<>(prefix + ".requests", id, decision)).get();
            System.out.println(awaitSelection(consumer, id));

            producer.send(new ProducerRecord<>(prefix + ".impressions", id, decision)).get();
            // A click needs no "reward" field.
            producer.send(new ProducerRecord<>(prefix + ".rewards", id, decision)).get();
        }
    }

    /** A selection carries its request's key. */
    static String awaitSelection(KafkaConsumer<String, String> consumer, String id) {
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                if (id.equals(record.key())) {
                    return record.value();
                }
            }
        }
    }
}
