blueprint:
  name: An appliance has finished
  description: >-
    Notifies you once when an appliance that edge-asc has heard running falls silent. A restart of
    the listener or of the MQTT broker in the middle of a cycle sends nothing.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    sensor:
      name: Sound sensor
      description: The sensor of the appliance, such as a dishwasher that you have taught.
      selector:
        entity:
          filter:
            integration: mqtt
            domain: binary_sensor
            device_class: sound
    minimum_run:
      name: Shortest cycle
      description: The sensor must stay on for this long to count as a cycle.
      default:
        minutes: 5
      selector:
        duration:
    minimum_silence:
      name: Silence before notifying
      description: >-
        The sensor must then stay off for this long. Raise it if the appliance rests during a
        cycle. Below 30 seconds, a broker that restarts with an old state could end the cycle.
      default:
        seconds: 30
      selector:
        duration:
    finished_actions:
      name: Actions
      description: >-
        What to do at the end of a cycle. Templates can use the variable appliance, which is the
        sensor's name.
      default:
        - action: persistent_notification.create
          data:
            message: "{{ appliance }} has finished."
      selector:
        action:

# The sensor comes on again after each outage. The run that is already waiting ignores that.
mode: single
max_exceeded: silent

triggers:
  - trigger: state
    entity_id: !input sensor
    to: "on"
    for: !input minimum_run

actions:
  - variables:
      appliance: "{{ trigger.to_state.name }}"
  # Only "off" ends the cycle. "unavailable" and "unknown" mean that nothing is listening yet.
  - wait_for_trigger:
      - trigger: state
        entity_id: !input sensor
        to: "off"
        for: !input minimum_silence
  - sequence: !input finished_actions
