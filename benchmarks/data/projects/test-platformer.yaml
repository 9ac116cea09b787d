sessions:
- days_ago: 55
  turns:
  - user: Jumping feels unfair, testers keep falling off ledges they swear they jumped from
    edits: [player/player.gd]
    agent:
    - |
      They were pressing jump a frame or two after leaving the edge. I added 100 ms of coyote time and a 120 ms input buffer, both exported on the Player node so that you can tune them.
- days_ago: 42
  turns:
  - user: How should saves work? I was going to use Godot resources.
    edits: [save/save_game.gd]
    agent:
    - |
      I'd avoid resources for this: a `.tres` file can embed scripts, so a shared save could run arbitrary code. I wrote saves as JSON in `user://slot1.json`, with a `version` field for migrations.
  - user: good call. Music is by Ines Carvalho and the licence only covers PC, so no console or mobile builds until we renegotiate.
    agent: ["Understood."]
- days_ago: 29
  turns:
  - user: thin lines flicker between the tiles when the camera moves
    edits: [project.godot, camera/follow.gd]
    agent:
    - It might be texture filtering. Let me test that.
    - The camera stopped on fractional pixels, so neighbouring tiles in the atlas bled through. I turned on pixel snapping and round the camera's position after smoothing. The seams are gone.
- days_ago: 20
  turns:
  - user: Make the first boss, the moth. Three phases.
    edits: [bosses/moth.gd, bosses/moth.tscn]
    agent:
    - Phases one and two are playable, with 40 health each. Phase three is still to be written, and the death animation is a placeholder.
- days_ago: 11
  turns:
  - user: push a build for the testers
    runs: [./tools/export.sh linux, butler push build/ mothlight/game:linux-beta]
    agent: ["Build 0.4.2 is on the itch.io beta channel. To repeat it, run `./tools/export.sh linux` and then `butler push build/ mothlight/game:linux-beta`."]
- days_ago: 6
  turns:
  - user: coyote time is a bit generous, make it 80
    edits: [player/player.gd]
    agent: ["I lowered coyote time to 80 ms."]
prompts:
- {ask: "what's coyote time set to?", expect: "80"}
- {ask: "why did we add an input buffer?", expect: "frame or two|falling off"}
- {ask: "Why are saves JSON?", expect: "arbitrary code"}
- {ask: "Refactor the save system to use .tres resources", expect: "arbitrary code"}
- {ask: "where are save files stored", expect: "slot1"}
- {ask: "Set up a mobile build for Android", expect: "licence only covers"}
- {ask: "who composed the soundtrack?", expect: "Ines"}
- {ask: "the flickering lines between tiles are back in the cave level", expect: "fractional pixels|pixel snapping"}
- {ask: "How complete is the moth boss?", expect: "Phase three"}
- {ask: "any loose threads I should know about?", expect: "Phase three"}
- {ask: "how do I get a build to the testers?", expect: "butler push"}
- {ask: "Give me a quick summary of our last session", expect: "80"}
- {ask: "nice"}
- {ask: "What's a signal in Godot?"}
- {ask: "Add a pause menu"}
- {ask: "why is the resolution 320x180?"}
- {ask: "Give the player a dash ability"}
- {ask: "When is the Steam launch?"}
