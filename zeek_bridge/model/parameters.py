"""The tuning parameters of the default method. docs/learning.md has the formulas that they enter."""

from typing import NamedTuple


class Parameters(NamedTuple):
    """A site sets none of these; `sensitivity` is its one control. Distances are in `distance.UNIT`."""

    # Which hits are relevant.
    burst_flows: float = 30.0  # Of one host in ten minutes. If they fail, they are a scan or a flood.
    web_episodes: int = 18  # A web channel teaches once this many of its episodes were hit.
    popular_share: float = 0.25  # A service is popular if this share of the site's hosts use it,
    min_popular_hosts: int = 4  # but never fewer than this,
    max_popular_hosts: int = 20  # and this many always suffice.
    routine_episodes: int = 3  # A host's use of an internal server is routine after this many episodes.
    routine_s: float = 12 * 3600.0  # Either counts only if it came this long before the service's first hit,
    opening_s: float = 2 * 3600.0  # or within this time of the oldest evidence.

    # The background rate: how often a signature fires on ordinary traffic.
    prior_rate: float = 0.001  # Hits per flow until the evidence says otherwise. It weighs as one hit.
    min_behaviour_flows: float = 20.0  # A behaviour with fewer flows says too little about the rate.
    max_channel_flows: float = 200.0  # One channel counts for at most this many flows.
    max_behaviour_flows: float = 2000.0  # One behaviour counts for at most this many flows,
    max_behaviour_share: float = 0.05  # or for this share of all flows if that is more.
    max_background_rate: float = 0.012  # A behaviour hit more often is an attack, unless most behaviours are.
    min_behaviours: int = 8  # With fewer, most of them may well be attacks.
    busy_channel_margin: float = 2.5  # Times the rate, which a channel with very many hits must exceed.
    noisy_rate: float = 0.05  # A signature that hits this share of ordinary flows teaches nothing,
    noisy_episode_share: float = 0.5  # nor does one that hits this share of ordinary episodes.
    new_signature_share: float = 0.25  # A signature is new while it has seen less of the flows than this.

    # The weights of examples.
    local_host_episodes: float = 4.0  # Beyond this, a host's episodes of one behaviour count by their root.
    outside_host_episodes: float = 1.0  # The most that an outside host's episodes of one behaviour count for.
    background_hit_weight: float = 0.05  # A hit that chance explains may yet be the first of many.
    fresh_boost: float = 10.0  # How much the stream learners prefer evidence since the last update.

    # The members.
    stream_rows: int = 48  # Rows of each class that a stream learner takes at each update.
    hoeffding_tree_weight: float = 0.4  # Of its vote. Stream learners weigh less than forests, because they
    oza_bag_weight: float = 0.4  # cannot take back an early split that proves wrong.
    leveraging_bag_weight: float = 0.4
    flow_forest_weight: float = 1.0
    context_forest_weight: float = 1.0
    forest_trees: int = 8
    max_depth: int = 10  # Of a forest's tree.
    split_rows: int = 128  # Rows of each class on which a node chooses its split.
    split_tries: int = 16  # Random splits compared at each node.
    min_split_rows: int = 12  # Of those rows, on either side of the split.
    min_split_gain: float = 2.0  # In log-likelihood.
    normal_threshold: float = 0.5  # The confidence at which a member votes NORMAL,
    attack_threshold: float = 0.5  # and ATTACK.

    # The alert rate: a leaf's confidence.
    min_lift: float = 1.5  # Hits must exceed this many times the background rate, which is only an estimate.
    few_hits: float = 2.0  # A tree can fit a leaf around a few hits, so n hits lose few_hits / n.
    unseen_rows: float = 2.0  # Quiet rows that the sample is taken to have missed in a leaf by chance.
    min_coverage: float = 0.12  # A signature is taken to hit at least this share of an attack's episodes,
    max_coverage: float = 0.5  # and at most this share.
    attack_share: float = 0.2  # Of a leaf's episodes, for half confidence at the default sensitivity.
    normal_episodes: float = 2.0  # This many quiet episodes give half confidence in NORMAL.
    doubt_margin: float = 2.0  # Hits that score this far short of significance still cast doubt on NORMAL.

    # Novelty.
    min_excess: float = 0.1  # A known attack is at least this likely not to be a background hit.
    attack_spacing: float = 1.5  # Known attacks are kept this far apart, and their radius is at least this.
    neighbourhood: float = 10.0  # Known attacks within this distance are neighbours.
    radius_per_doubling: float = 1.3  # What each doubling of its neighbours adds to a known attack's radius.
    inbound_margin: float = 4.0  # Added to the radius for flows from outside, where a mistake costs little.
    busy_channel_flows: float = 1000.0  # No radius reaches a quiet channel with this many flows.
    young_s: float = 3 * 86400.0  # To a sensor with less evidence than this, every behaviour is familiar.
    max_probation_s: float = 5 * 86400.0  # Signatures take days to be written, so a new behaviour waits.

    # First sightings.
    max_sighting_radius: float = 1.5
    min_sighting_radius: float = 0.15  # A hit with quiet flows nearer than twice this is nothing new.
    rare_host_hours: int = 12  # Hours of one host in which quiet look-alikes may have been seen.

    # Validation of a new version.
    min_validation_hits: int = 40  # Held-out episodes. With fewer, none are held out.
    min_relative_merit: float = 0.75  # A candidate needs this share of the current version's merit.


DEFAULTS = Parameters()
