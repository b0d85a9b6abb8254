// Makes UTC the local time of `Date`, so that a job gives the same rows on every machine.
(() => {
  const Native = Date;
  const prototype = Native.prototype;
  const hasZone = /(?:\dZ|\b(?:GMT|UTC?|[ECMP][SD]T)\b|:\d\d(?:\.\d+)?\s*[+-]\d\d)|^[+-]?\d{4,6}(?:-\d\d){0,2}$/i;
  const isIso = /^[+-]?\d{4,6}-\d\d-\d\d[T ]\d/;
  const nativeParse = Native.parse;
  const parse = (value) => {
    const text = String(value).trim();
    return nativeParse(hasZone.test(text) ? text : isIso.test(text) ? `${text.replace(" ", "T")}Z` : `${text} GMT`);
  };
  for (const unit of ["FullYear", "Month", "Date", "Day", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    prototype[`get${unit}`] = prototype[`getUTC${unit}`];
    if (unit !== "Day") prototype[`set${unit}`] = prototype[`setUTC${unit}`];
  }
  prototype.getTimezoneOffset = () => 0;
  // The engine formats only in the machine's zone, and in UTC as "Fri, 01 Mar 2024 00:00:00 GMT".
  const format = (arrange) =>
    function () {
      return Number.isNaN(this.getTime()) ? "Invalid Date" : arrange(...this.toUTCString().split(/,? /));
    };
  const day = (weekday, date, month, year) => `${weekday} ${month} ${date} ${year}`;
  const time = (...parts) => `${parts[4]} GMT+0000`;
  prototype.toDateString = prototype.toLocaleDateString = format(day);
  prototype.toTimeString = prototype.toLocaleTimeString = format(time);
  prototype.toString = prototype.toLocaleString = format((...parts) => `${day(...parts)} ${time(...parts)}`);
  Native.parse = parse;
  const inUtc = (args) => (args.length > 1 ? [Native.UTC(...args)] : args.map((one) => (typeof one === "string" ? parse(one) : one)));
  globalThis.Date = prototype.constructor = new Proxy(Native, {
    construct: (_, args, target) => Reflect.construct(Native, inUtc(args), target),
    apply: () => new Native().toString(),
  });
})();
