// Each capability is its options, and `work`, which takes an input and a context.

import { setTimeout as pause } from "node:timers/promises";

export const capabilities = {
  "node.shout": {
    description: "Put a text in capitals.",
    inputSchema: { type: "string" },
    work(text) {
      if (!text) throw new RangeError("There is nothing to shout.");
      return text.toUpperCase();
    },
  },

  "node.announce": {
    description: "Shout each word of a text, and wait for someone to sign it.",
    inputSchema: { type: "string" },
    async work(text, ctx) {
      // The run starts again from the top after each wait, so what must happen once is a step.
      const words = await ctx.step("split", async () => {
        await ctx.log(`Splitting “${text}”`);
        await ctx.usage({ costUsd: 0.01 });
        return text.split(" ");
      });
      const { children } = await ctx.map("node.shout", words);
      await ctx.sleep(0.1);
      await ctx.progress("waiting for a signature");
      const name = await ctx.receive("signature");
      return `${children.map((child) => child.summary).join(" ")}, says ${name}`;
    },
  },

  "node.nap": {
    description: "Do nothing for some seconds, unless it is stopped first.",
    inputSchema: { type: "number" },
    timeout: 1,
    maxAttempts: 2,
    work: (seconds, ctx) => pause(1000 * seconds, "rested", { signal: ctx.signal }),
  },
};
