// Saves one frame and a sequence, with a client that is generated from the proto files.
//
//   npm install
//   node render.mjs [HOST:PORT] [MODEL]

import { writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address = "localhost:50051", model = "demo"] = process.argv.slice(2);

const definition = await protoLoader.load("splatserve/v1/render_service.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  defaults: true, // or the first frame's index, being 0, would be missing
});
const { RenderService } = grpc.loadPackageDefinition(definition).splatserve.v1;
const client = new RenderService(address, grpc.credentials.createInsecure(), {
  "grpc.max_receive_message_length": -1, // the default of 4 MiB is too small for large frames
});

const scene = { instances: [{ model }] };
const camera = { width: 640, height: 360 }; // with no pose, the scene is framed automatically

try {
  const { frame } = await promisify(client.renderFrame).call(client, { scene, camera });
  await writeFile("frame.jpg", frame.color.data);
  console.log(`frame.jpg: ${frame.stats.visibleSplats} splats in view`);

  const sequence = client.renderSequence({
    scene,
    shots: Array.from({ length: 8 }, (_, index) => ({ camera, timeSeconds: index / 4 })),
    output: { encoding: "IMAGE_ENCODING_PNG" },
  });
  for await (const { frame, index } of sequence) {
    const name = `${String(index).padStart(3, "0")}.png`;
    await writeFile(name, frame.color.data);
    console.log(`${name}: ${frame.timeSeconds} s`);
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  client.close();
}
