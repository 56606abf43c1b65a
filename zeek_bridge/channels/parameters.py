"""The tuning parameters of the channel judge. docs/channels.md has the formulas that they enter."""

from typing import NamedTuple


class Parameters(NamedTuple):
    """A site sets none of these. Scores are in log-odds, like the weights of signs."""

    # When a channel is judged.
    settle_s: float = 120.0  # After it brings something new, so that its neighbours can show too.
    recheck_s: float = 3600.0  # And this often while it goes on, since the model changes.

    # Popularity.
    popular_hosts: float = 4.0  # A destination that this many unsuspected hosts use is not followed,
    popular_share: float = 0.005  # plus this share of the site's hosts.
    new_s: float = 3600.0  # A host or a destination is new for this long.
    fashion_s: float = 7 * 86400.0  # A destination that became popular this lately may yet be an outbreak.
    rare_destinations: float = 2.9  # A trait that no more other destinations show is rare.
    unseen_destinations: float = 60.0  # Over 10 more than a site has had, are taken to show any trait too.
    common_sign: float = 1.0  # A sign weighs at most its surprisal on this site, less this.

    # Believing an alert on a channel.
    early_flows: float = 8.0  # It is no accident if it comes within this many flows,
    steady_alerts: float = 4.0  # or if this many come,
    steady_share: float = 0.02  # on this share of the flows since the first.

    # The members.
    habit_share: float = 0.25  # Of the weight of a habit that counts towards an incident.
    service_habit_share: float = 0.5  # And that counts at all for a named service, since most of them poll.
    likeness_weight: float = 3.5  # Of a trait that only the channel and a lesson show.
    half_destinations: float = 3.0  # This many other destinations with the trait halve that.
    chance_per_doubling: float = 0.12  # Of the lessons beyond a few, in likeness that luck explains.
    few_lessons: float = 8.0
    learner_weight: float = 1.0  # Of the stream learner's vote,
    learner_margin: float = 2.0  # which it casts at these log-odds.

    # A host's channels together.
    odd_score: float = 4.0  # Channels above this add up.
    together_s: float = 1800.0
    together_share: float = 0.5  # Of its neighbours' excess over `odd_score` that a channel gains,
    most_together: float = 2.0  # up to this.
    near_alert_s: float = 600.0  # An odd channel that begins this near to an alert on its host teaches too.

    # The threshold.
    least_threshold: float = 5.6
    first_day_margin: float = 2.0  # On top of that at first, when all is new. It is gone after a day.
    most_threshold: float = 10.0  # However odd a site's own traffic is, the clearest cases still go out.
    tail_per_day: float = 12.0  # The threshold lies above the score that this many destinations a day reach,
    tail_margin: float = 2.0  # by this much.
    least_lead: float = 2.25  # The least score of a lead.
    told_likeness: float = float("inf")  # A channel this like a lesson is a lead whatever its score.
    leads_per_day: float = 300.0  # No more channels than about this become leads.
    sensitivity_span: float = 4.0  # How far `sensitivity` moves the threshold, from 0 to 1.


DEFAULTS = Parameters()
