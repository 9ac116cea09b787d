sessions:
- days_ago: 48
  turns:
  - user: The greenhouse sensors last nine days on a battery. I need months.
    edits: [main/power.c, main/radio.c]
    runs: [idf.py build]
    agent:
    - Let me add up where the current goes.
    - |
      Joining Wi-Fi took 4 seconds on every wake and was 90% of the energy. I moved the nodes to ESP-NOW, which sends in about 30 ms with no association. The estimate is now 14 months.

      Keep in mind that ESP-NOW payloads can't exceed 250 bytes, and the gateway has to stay on channel 6.
- days_ago: 39
  turns:
  - user: humidity reads 100% and sticks there after a few days
    edits: [main/sht31.c]
    runs: [idf.py build]
    agent:
    - That's condensation on the SHT31. The driver now pulses the sensor's heater for 30 seconds whenever it reads above 95% three times in a row, and discards the next sample.
  - user: For the record, the bench unit is on /dev/ttyUSB1 and you have to hold BOOT while flashing, its auto-reset is dead.
    agent: ["Good to know, thanks."]
- days_ago: 27
  turns:
  - user: JSON or protobuf for the readings?
    edits: [main/packet.c, gateway/decode.py]
    agent:
    - |
      Neither: I used CBOR. JSON didn't fit in a packet once we batch six readings, and nanopb would add a code generation step for a message with five fields.
- days_ago: 17
  turns:
  - user: add over the air updates
    edits: [main/ota.c, partitions.csv]
    runs: [idf.py build]
    agent:
    - |
      A node now joins Wi-Fi and downloads an image when the gateway sets the update flag.

      Next steps:
      - Verify image signatures
      - Roll back when the new firmware fails to report

      Because the partition table changed, each existing node needs one last flash by cable.
- days_ago: 10
  turns:
  - user: sample every 5 minutes instead of 15, the growers want finer graphs
    edits: [main/config.h]
    agent: ["`SAMPLE_INTERVAL_S` is 300 now. That brings the battery estimate down to about 8 months."]
prompts:
- {ask: "What was the point of ESP-NOW?", expect: "90% of the energy|30 ms"}
- {ask: "how long should a battery last", expect: "8 months"}
- {ask: "Change the gateway to Wi-Fi channel 11", expect: "channel 6"}
- {ask: "max payload size?", expect: "250 bytes"}
- {ask: "What does the heater pulse do?", expect: "condensation|above 95"}
- {ask: "node 7's humidity is stuck at 100 again", expect: "condensation|heater"}
- {ask: "Flash the bench unit", expect: "ttyUSB1"}
- {ask: "which serial port was it?", expect: "ttyUSB1"}
- {ask: "Why not protobuf?", expect: "code generation"}
- {ask: "where are we with OTA?", expect: "signatures"}
- {ask: "what should we tackle next?", expect: "signatures"}
- {ask: "I'm back. What was I doing?", expect: "SAMPLE_INTERVAL|5 minutes"}
- {ask: "How often do we sample?", expect: "300|5 minutes"}
- {ask: "go ahead"}
- {ask: "what does volatile mean in C"}
- {ask: "Add a soil moisture driver"}
- {ask: "Why did we choose the ESP32-C3?"}
- {ask: "Blink the LED on boot"}
- {ask: "who makes the enclosures?"}
- {ask: "clean up the includes in radio.c"}
