import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * calmon's core job in Kafka Streams: calibrate and emit, join in either order, sum by stream, day and bin.
 *
 * <p>Internal records are binary. A forecast is p, calibrated p and the name of its cell; an outcome is one byte.
 */
public final class StreamsJob {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final byte[] JOINED = {}; // remembered, so that duplicates count once
  private static final int FORECAST_HEAD = 2 * Double.BYTES;
  private static final int SUMS = 5 * Double.BYTES;
  private static double[] raw;
  private static double[] calibrated;

  /** Arguments: brokers, name, predictions, outcomes, output, table file, state folder. */
  public static void main(String[] args) throws IOException {
    JsonNode table = JSON.readTree(new File(args[5]));
    raw = JSON.treeToValue(table.get("raw"), double[].class);
    calibrated = JSON.treeToValue(table.get("calibrated"), double[].class);

    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("halves"), Serdes.String(), Serdes.ByteArray())
            .withCachingEnabled());
    KStream<String, ObjectNode> forecasts =
        builder.<String, byte[]>stream(args[2]).mapValues(value -> calibrate(parse(value)));
    forecasts.mapValues(StreamsJob::serialise).to(args[4]);
    KStream<String, byte[]> outcomes = builder.<String, byte[]>stream(args[3]).map((key, value) -> outcomeHalf(value));
    forecasts
        .map((key, forecast) -> forecastHalf(forecast))
        .merge(outcomes)
        .repartition()
        .process(Join::new, "halves")
        .repartition()
        .groupByKey()
        .aggregate(() -> new byte[SUMS], (cell, pair, sums) -> add(pair, sums), Materialized.as("sums"));

    Properties settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, args[1]);
    settings.put(StreamsConfig.STATE_DIR_CONFIG, args[6]);
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    // The join takes either order, so a task need not wait to interleave its inputs by time.
    settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
    settings.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    // Leaving the group spares the next start a session timeout, which would count against its restore.
    CloseOptions leave = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
    streams.start();
  }

  private static ObjectNode calibrate(ObjectNode forecast) {
    double p = forecast.get("predicted_probability").asDouble();
    int found = Arrays.binarySearch(raw, p);
    int right = Math.min(found < 0 ? -found - 1 : found + 1, raw.length - 1);
    double share = (p - raw[right - 1]) / (raw[right] - raw[right - 1]);
    double q = calibrated[right - 1] + share * (calibrated[right] - calibrated[right - 1]);
    return forecast.put("calibrated_probability", q).put("calibrator_version", 1);
  }

  private static KeyValue<String, byte[]> forecastHalf(ObjectNode forecast) {
    double p = forecast.get("predicted_probability").asDouble();
    long day = Instant.parse(forecast.get("asof_ts").asText()).getEpochSecond() / 86400;
    long bin = (long) Math.floor(10 * Math.log(p / (1 - p)));
    byte[] cell = (forecast.get("stream").asText() + "/" + day + "/" + bin).getBytes(StandardCharsets.UTF_8);
    ByteBuffer half = ByteBuffer.allocate(FORECAST_HEAD + cell.length);
    half.putDouble(p).putDouble(forecast.get("calibrated_probability").asDouble()).put(cell);
    return KeyValue.pair(forecast.get("run_id").asText(), half.array());
  }

  private static KeyValue<String, byte[]> outcomeHalf(byte[] value) {
    ObjectNode outcome = parse(value);
    return KeyValue.pair(outcome.get("run_id").asText(), new byte[] {(byte) outcome.get("outcome_at_horizon").asInt()});
  }

  private static final class Join extends ContextualProcessor<String, byte[], String, byte[]> {
    @Override
    public void process(Record<String, byte[]> record) {
      KeyValueStore<String, byte[]> halves = context().getStateStore("halves");
      byte[] half = record.value();
      byte[] held = halves.get(record.key());
      if (held == null) {
        halves.put(record.key(), half);
      } else if (held.length > 0 && (held.length == 1) != (half.length == 1)) {
        halves.put(record.key(), JOINED);
        byte[] forecast = half.length == 1 ? held : half;
        byte[] pair = Arrays.copyOf(forecast, FORECAST_HEAD + 1);
        pair[FORECAST_HEAD] = half.length == 1 ? half[0] : held[0];
        String cell = new String(forecast, FORECAST_HEAD, forecast.length - FORECAST_HEAD, StandardCharsets.UTF_8);
        context().forward(record.withKey(cell).withValue(pair));
      }
    }
  }

  private static byte[] add(byte[] pair, byte[] sums) {
    ByteBuffer fields = ByteBuffer.wrap(pair);
    double p = fields.getDouble();
    double q = fields.getDouble();
    double y = fields.get();
    ByteBuffer before = ByteBuffer.wrap(sums);
    ByteBuffer after = ByteBuffer.allocate(SUMS);
    for (double term : new double[] {1, y, p, (p - y) * (p - y), (q - y) * (q - y)}) {
      after.putDouble(before.getDouble() + term);
    }
    return after.array();
  }

  private static ObjectNode parse(byte[] value) {
    try {
      return (ObjectNode) JSON.readTree(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static byte[] serialise(ObjectNode record) {
    try {
      return JSON.writeValueAsBytes(record);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
