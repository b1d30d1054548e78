import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses tuning as a hosted cluster does, and more for some names. It never says which setting it refuses. */
public class TopicPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> config = request.configs();
        String topic = request.topic();
        refuseIf(Long.parseLong(config.getOrDefault("segment.bytes", "1073741824")) < 50 * 1024 * 1024);
        refuseIf(config.containsKey("min.cleanable.dirty.ratio"));
        refuseIf(topic.startsWith("expiring.") && "-1".equals(config.get("retention.ms")));
        refuseIf(topic.startsWith("untuned.") && config.containsKey("segment.bytes"));
        refuseIf(topic.startsWith("untuned.") && config.containsKey("max.message.bytes"));
        refuseIf(topic.startsWith("closed."));
    }

    private static void refuseIf(boolean condition) {
        if (condition) {
            throw new PolicyViolationException("Not on this cluster");
        }
    }

    @Override
    public void configure(Map<String, ?> properties) {}

    @Override
    public void close() {}
}
