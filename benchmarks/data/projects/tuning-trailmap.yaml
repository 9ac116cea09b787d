sessions:
- days_ago: 41
  turns:
  - user: The map screen stutters badly on Android with a few thousand waypoints. Any ideas?
    edits: [src/map/MapScreen.tsx, src/map/clusters.ts]
    runs: [pnpm test]
    agent:
    - Let me profile the render first.
    - |
      The stutter is gone: 58 fps on the Pixel 4a, up from 14.

      **Cause:** every waypoint was its own React `<Marker>`, so each pan re-rendered thousands of native views.

      **Fix:** waypoints are now a single GeoJSON layer, clustered with supercluster below zoom 13.
  - user: nice!! we're going with MapLibre rather than Mapbox btw, their per-user pricing would kill us past 25k MAU
    agent: ["Makes sense. The layer code works with both, so nothing needs to change."]
- days_ago: 30
  turns:
  - user: I want offline storage for downloaded trails. Compare the options and pick one.
    edits: [src/storage/db.ts, package.json]
    agent:
    - |
      | Option | Spatial queries | Size |
      |---|---|---|
      | AsyncStorage | none | 6 MB cap on Android |
      | Realm | limited | 4 MB extra |
      | op-sqlite | R-tree | small |

      I went with op-sqlite. Its R-tree index lets us look up trails by bounding box without loading them all. Realm was out since its sync service is being discontinued.

      The schema lives in `src/storage/db.ts`.
- days_ago: 24
  turns:
  - user: iOS build dies with "Sandbox rsync deny file-write-create" after updating Xcode
    edits: [ios/Podfile]
    agent:
    - I'll check the build settings.
    - |
      The build works again. Xcode 15 turns on user script sandboxing, which blocks CocoaPods' copy step. I set `ENABLE_USER_SCRIPT_SANDBOXING` to `NO` in the Podfile's post_install hook. You'll have to run `pod install` once.
  - user: The TestFlight login for reviewers is in 1Password under "Apple review". Releases go out on Tuesdays, after Jonas signs off.
    agent: ["Got it."]
- days_ago: 18
  turns:
  - user: Implement GPX import. It should handle tracks, routes and waypoints.
    edits: [src/import/gpx.ts, src/import/gpx.test.ts]
    runs: [pnpm test]
    agent:
    - Let me add the parser.
    - |
      GPX import works for tracks and waypoints. Routes aren't supported yet, and files over 20 MB still run out of memory because the parser isn't streaming.

      Note that Garmin devices write elevation in feet inside their extension tag, so `toMetres` converts it.
- days_ago: 9
  turns:
  - user: add route support to the gpx importer
    edits: [src/import/gpx.ts]
    runs: [pnpm test]
    agent:
    - Routes are imported now, as tracks without timestamps. The 20 MB memory problem remains.
  - user: let's try background location with expo-task-manager for recording
    edits: [src/record/location.ts]
    agent:
    - |
      I tried it and reverted. On Samsung phones the OS kills the task after about ten minutes with the screen off, which leaves gaps in the track. Recording stays on the foreground service with its notification.
- days_ago: 5
  turns:
  - user: Make the elevation chart use the brand green
    edits: [src/charts/Elevation.tsx]
    agent: ["The elevation chart now uses `colors.moss` (#4A7C59) for the line and a lighter fill."]
prompts:
- {ask: "Why aren't we on Mapbox?", expect: "pricing"}
- {ask: "what was the reason for op-sqlite", expect: "R-tree index"}
- {ask: "how come we ruled out Realm?", expect: "discontinued"}
- {ask: "How did we fix the laggy map?", expect: "GeoJSON layer"}
- {ask: "getting Sandbox rsync deny file-write-create on my other laptop", expect: "SANDBOXING|script sandboxing"}
- {ask: "which day do we release?", expect: "Tuesdays"}
- {ask: "Who has to approve a release?", expect: "Jonas"}
- {ask: "Is the GPX import finished?", expect: "20 MB memory problem remains"}
- {ask: "anything still open from before?", expect: "20 MB"}
- {ask: "what did we do last time", expect: "moss|brand green"}
- {ask: "pick up where we left off", expect: "moss|brand green|20 MB"}
- {ask: "Move recording to expo-task-manager so we can drop the notification", expect: "Samsung"}
- {ask: "Have we tried background location before?", expect: "Samsung"}
- {ask: "where is the offline db schema defined?", expect: "src/storage/db.ts"}
- {ask: "Elevations from a Garmin file look 3x too high", expect: "in feet"}
- {ask: "lgtm, ship it"}
- {ask: "Rename MapScreen to TrailMapScreen", files: "MapScreen"}
- {ask: "What does useMemo do?"}
- {ask: "Add a share button to the trail detail page"}
- {ask: "why do we use Zustand?"}
- {ask: "Bump the Android version code"}
- {ask: "can you explain this function?"}
- {ask: "Which analytics provider did we settle on?"}
- {ask: "hmm that didn't work"}
